#include <cmath>
#include <future>
#include <iostream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "cli/inspect/reward_lines.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/json_lines.h"
#include "services/orchestrator/rewards/code_judge.h"

namespace hone {
namespace {

constexpr size_t kLargestGroup = 1024;

// The rewards of the run, or of one of its environments.
struct Target {
  Rewards rewards;
  RewardNeeds needs;
  RewardLines lines;
};

// Only rewards are run here, so nothing else is imported.
v1::RunSpec RewardsOnly(v1::RunSpec spec) {
  spec.clear_eval();
  spec.clear_loss();
  for (v1::EnvironmentSpec& environment : *spec.mutable_environments()) {
    environment.clear_import_path();
    environment.clear_address();
    environment.clear_tools();
  }
  return spec;
}

// The user's rewards get neighbouring lines of one row together, as they get a group in a run.
class LineScorer {
 public:
  LineScorer(const v1::RunSpec& spec, const CodeHosts& hosts)
      : spec_(spec), hosts_(hosts), judge_(hosts) {}

  absl::Status Open(int environment) {
    const v1::EnvironmentSpec& own =
        environment < 0 ? v1::EnvironmentSpec::default_instance() : spec_.environments(environment);
    const bool inherits = own.rewards().empty();
    const auto& specs = inherits ? spec_.rewards() : own.rewards();
    HONE_ASSIGN_OR_RETURN(
        Rewards rewards,
        Rewards::Create(
            specs, inherits ? "rewards" : absl::StrCat("environments[", environment, "].rewards")));
    RewardNeeds needs;
    for (const v1::RewardSpec& reward : specs) {
      const HostedCode* code = hosts_.Find(reward);
      needs.prompt |= code != nullptr;
      needs.token_ids |=
          code ? code->traits.reads_token_ids : reward.type() == v1::REWARD_TYPE_LENGTH;
    }
    targets_.emplace(environment,
                     Target{std::move(rewards), needs,
                            RewardLines(spec_, own.has_data() ? own.data() : spec_.data(), needs)});
    return absl::OkStatus();
  }

  absl::Status Add(const Json& line) {
    Target& target = targets_.at(EnvironmentOf(line));
    if (target.rewards.terms().empty()) {
      return BadInput("the spec has no rewards for this line",
                      spec_.environments_size() > 1 ? "; name its `environment`" : "");
    }
    HONE_ASSIGN_OR_RETURN(ScoreJob job, target.lines.Read(line));
    HONE_RETURN_IF_ERROR(target.rewards.Check(job.reference));
    job.completions[0].seed = MixSeed(spec_.seed(), lines_++);
    if (&target == target_ && job.row == group_.row && group_.completions.size() < kLargestGroup) {
      group_.completions.push_back(std::move(job.completions[0]));
      return absl::OkStatus();
    }
    HONE_RETURN_IF_ERROR(Flush());
    group_ = std::move(job);
    target_ = &target;
    return target.needs.prompt ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    if (target_ == nullptr) return absl::OkStatus();
    const auto promise = std::make_shared<std::promise<absl::StatusOr<std::vector<Score>>>>();
    auto future = promise->get_future();
    judge_.Evaluate(std::exchange(target_, nullptr)->rewards, std::exchange(group_, {}),
                    [promise](auto scores) { promise->set_value(std::move(scores)); });
    HONE_ASSIGN_OR_RETURN(const std::vector<Score> scores, future.get());
    std::string text;
    for (const Score& score : scores) {
      Json result = {{"reward", score.reward},
                     {"rewards", Json::object()}};  // NaN is written as null
      for (const auto& [name, value] : score.rewards) result["rewards"][name] = value;
      for (const auto& [name, value] : score.metrics) result["metrics"][name] = value;
      absl::StrAppend(&text, DumpJson(result), "\n");
      unscored_ += std::isnan(score.reward) ? 1 : 0;
    }
    return Print(text);
  }

  absl::Status Conclude() const {
    const std::string count = absl::StrCat(unscored_, " of ", lines_, " completions got no reward");
    if (unscored_ == lines_) return absl::AbortedError(count);
    if (unscored_ > 0) std::cerr << "hone: " << count << "\n";
    return absl::OkStatus();
  }

 private:
  // -1 for the run's own rewards and data.
  int EnvironmentOf(const Json& line) const {
    for (int i = 0; i < spec_.environments_size(); ++i) {
      if (spec_.environments_size() == 1 ||
          Member(line, "environment") == spec_.environments(i).name())
        return i;
    }
    return -1;
  }

  const v1::RunSpec& spec_;
  const CodeHosts& hosts_;
  CodeJudge judge_;
  std::map<int, Target> targets_;
  ScoreJob group_;
  const Target* target_ = nullptr;  // of `group_`, if it has any lines
  int64_t lines_ = 0;
  int64_t unscored_ = 0;
};

}  // namespace

absl::Status RewardCommand(const std::filesystem::path& spec_file,
                           const std::filesystem::path& file) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec whole, LoadSpec(spec_file));
  const v1::RunSpec spec = RewardsOnly(whole);
  const auto warn = [](const std::string& text) { std::cerr << "hone: " + text + "\n"; };
  HONE_ASSIGN_OR_RETURN(const auto hosts, CodeHosts::Start(spec, /*foreground=*/true, warn));
  LineScorer scorer(spec, *hosts);
  const absl::Cleanup stop = [&hosts] { hosts->Stop(); };
  for (int environment = -1; environment < spec.environments_size(); ++environment) {
    HONE_RETURN_IF_ERROR(scorer.Open(environment));
  }
  absl::Status status =
      ReadJsonLines(file, [&scorer](const JsonLine& line) { return scorer.Add(line.row); });
  status.Update(scorer.Flush());
  return status.ok() ? scorer.Conclude() : status;
}

}  // namespace hone
