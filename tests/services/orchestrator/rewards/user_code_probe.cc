// user_code_probe SPEC: lets the tests in Python drive UserCode and CustomLoss. Each line of stdin
// is a list of jobs, which all start at once. A line of stdout has their results, and new warnings.
#include <iostream>

#include "common/base/status.h"
#include "common/python/custom_loss.h"
#include "common/service/mailbox.h"
#include "common/spec/load.h"
#include "services/orchestrator/rewards/user_code.h"

namespace hone {
namespace {

using Finish = std::function<void(Json)>;

Json Error(const absl::Status& status) { return {{"error", status.message()}}; }

Json Named(const NamedValues& values) {
  Json named = Json::object();
  for (const auto& [name, value] : values) named[name] = value;
  return named;
}

void ScoreTexts(const Json& job, const Rewards& rewards, Judge& judge, const Finish& finish) {
  ScoreJob group{.row = job["row"], .prompt = "Why?", .step = 3, .total_steps = 9};
  for (const Json& text : job["score"])
    group.completions.push_back({.text = text, .token_ids = {1}});
  judge.Evaluate(rewards, std::move(group),
                 [finish](const absl::StatusOr<std::vector<Score>>& scores) {
                   if (!scores.ok()) return finish(Error(scores.status()));
                   Json values = Json::array();
                   for (const Score& score : *scores) values.push_back(score.reward);
                   finish(values);
                 });
}

void Play(const Json& job, const v1::RunSpec& spec, Environments& environments,
          const Finish& finish) {
  const auto done = [finish](const absl::StatusOr<Observation>& seen) {
    if (!seen.ok()) return finish(Error(seen.status()));
    finish({{"failed", seen->failed},
            {"messages", seen->messages},
            {"replaces_history", seen->replaces_history},
            {"tools", seen->tools},
            {"reward", seen->reward ? Json(*seen->reward) : Json()},
            {"metrics", Named(seen->metrics)},
            {"done", seen->done}});
  };
  if (job.contains("reset")) {
    environments.Reset(spec.environments(0), job["reset"],
                       {job["row"], job["messages"], job["seed"]}, done);
  } else if (job.contains("step")) {
    environments.Step(job["step"], job["reply"], done);
  } else {
    environments.Close(job["close"]);
    finish(nullptr);
  }
}

Json ComputeLoss(const Json& job, const v1::RunSpec& spec) {
  const auto loss = CustomLoss::Start(spec);
  if (!loss.ok()) return Error(loss.status());
  std::vector<LossSample> samples;
  for (const Json& sample : job["loss"]) {
    const auto values = [&sample](const char* key) {
      return sample.value(key, std::vector<float>());
    };
    samples.push_back({values("trainer"), values("inference"), values("old"), values("ref"),
                       values("advantages"), values("weights")});
  }
  const auto losses = (*loss)->Compute(samples);
  if (!losses.ok()) return Error(losses.status());
  Json results = Json::array();
  for (const SampleLoss& one : *losses) {
    results.push_back(
        {{"loss", one.loss}, {"gradient", one.gradient}, {"metrics", Named(one.metrics)}});
  }
  return results;
}

absl::Status Probe(const char* spec_file) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file));
  HONE_ASSIGN_OR_RETURN(const Rewards rewards, Rewards::Create(spec.rewards(), "rewards"));
  Mailbox<std::string> warnings;
  Mailbox<std::pair<size_t, Json>> finished;
  HONE_ASSIGN_OR_RETURN(const auto code, UserCode::Start(spec, [&](std::string text) {
                          warnings.Push(std::move(text));
                        }));
  std::cout << DumpJson(code->fingerprints()) << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    const Json jobs = Json::parse(line);
    for (size_t i = 0; i < jobs.size(); ++i) {
      const Finish finish = [&finished, i](Json result) { finished.Push({i, std::move(result)}); };
      if (jobs[i].contains("score")) {
        ScoreTexts(jobs[i], rewards, code->judge(), finish);
      } else if (jobs[i].contains("loss")) {
        finish(ComputeLoss(jobs[i], spec));
      } else {
        Play(jobs[i], spec, code->environments(), finish);
      }
    }
    Json answer = {{"results", Json::array()}, {"warnings", Json::array()}};
    for (size_t i = 0; i < jobs.size(); ++i) {
      const auto result = finished.Pop(absl::Seconds(90));
      if (!result) return absl::DeadlineExceededError("a job never finished");
      answer["results"][result->first] = result->second;
    }
    while (const auto warning = warnings.Pop(absl::ZeroDuration()))
      answer["warnings"].push_back(*warning);
    std::cout << DumpJson(answer) << std::endl;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace hone

int main(int, char** argv) {
  const absl::Status status = hone::Probe(argv[1]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return hone::ExitCode(status);
}
