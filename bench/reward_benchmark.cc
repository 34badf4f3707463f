// Completions a second through the pool of Python workers, in groups of 8 with 512 tokens each.
#include <atomic>
#include <cstdio>
#include <latch>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "services/orchestrator/rewards/user_code.h"

namespace hone {
namespace {

constexpr int kGroupSize = 8;
constexpr int kTokens = 512;

ScoreJob MakeGroup() {
  Completion completion;
  for (int i = 0; i < kTokens; ++i) {
    completion.text += " so.";
    completion.token_ids.push_back(1000 + 97 * i);
  }
  completion.text += "\\boxed{72}";
  completion.messages = Json::array({{{"role", "assistant"}, {"content", completion.text}}});
  const std::string question(300, 'q');
  return {.row = {{"question", question}, {"answer", "72"}},
          .reference = {.answer = "72"},
          .prompt = Json::array({{{"role", "user"}, {"content", question}}}),
          .completions = std::vector(kGroupSize, completion)};
}

// A round is `groups` groups at once. The first includes the pool's growth.
absl::Status Measure(const std::string& function, int groups, int rounds) {
  v1::RunSpec spec;
  spec.mutable_python()->add_path(HONE_BENCH_FOLDER);
  spec.add_rewards()->set_type(v1::REWARD_TYPE_PYTHON);
  spec.mutable_rewards(0)->set_import_path("reward_functions." + function);
  HONE_ASSIGN_OR_RETURN(const Rewards rewards, Rewards::Create(spec.rewards(), "rewards"));
  const ScoreJob group = MakeGroup();
  std::atomic<int> right = 0;
  Stopwatch watch;
  HONE_ASSIGN_OR_RETURN(const auto code, UserCode::Start(spec, nullptr));
  absl::PrintF("%-14s start %.2f s;", function, watch.Lap());
  for (int round = 0; round < rounds; ++round) {
    const auto scored = std::make_shared<std::latch>(groups);
    for (int i = 0; i < groups; ++i) {
      code->judge().Evaluate(rewards, group, [&right, scored](const auto& scores) {
        if (scores.ok() && scores->back().reward == 1) ++right;
        scored->count_down();
      });
    }
    scored->wait();
    const double seconds = watch.Lap();
    absl::PrintF("  %.2f s, %.0f/s;", seconds, groups * kGroupSize / seconds);
  }
  std::puts("");
  return right == groups * rounds ? absl::OkStatus() : absl::InternalError("a score is wrong");
}

}  // namespace
}  // namespace hone

int main() {
  absl::Status status;
  for (const char* function : {"batch", "batch_async", "compute_score"}) {
    status.Update(hone::Measure(function, /*groups=*/1000, /*rounds=*/3));
  }
  status.Update(hone::Measure("sleep_2s", /*groups=*/16, /*rounds=*/3));
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return hone::ExitCode(status);
}
