#include "common/spec/load.h"
#include "common/spec/optimizer_memory.h"
#include "common/spec/resolve.h"
#include "gmock/gmock.h"

namespace hone {
namespace {

absl::StatusOr<v1::RunSpec> With(const std::string& settings) {
  v1::RunSpec spec = ParseSpec(
                         "model: {name: org/model}\ndata: {path: train.jsonl}\n"
                         "rewards: [{type: math}]\n" +
                             settings,
                         "example.yaml")
                         .value();
  if (const absl::Status status = Resolve(spec); !status.ok()) return status;
  return spec;
}

TEST(OptimizerRules, RefuseWhatWouldBeIgnoredOrCannotWork) {
  const std::pair<const char*, const char*> cases[] = {
      {"optim: {momentum: 0.5}", "optim.momentum does nothing with optim.type adamw"},
      {"optim: {type: lion, mu: 0.5}", "optim.mu does nothing with optim.type lion"},
      {"optim: {type: adafactor, betas2: 0.9}", "optim.betas2 does nothing"},
      {"optim: {type: sign_sgd, cpu_offload: true}", "optim.cpu_offload does nothing"},
      {"optim: {type: sgd, momentum: 0, cpu_offload: true}", "with optim.momentum 0"},
      {"optim: {type: muon, mu: 1}", "optim.mu must be in [0, 1)"},
      {"optim: {lr: 0, embedding_lr: 1e-3}", "optim.embedding_lr follows the schedule"},
      {"scheduler: {type: cosine}", "scheduler.type cosine needs the run's length"},
      {"scheduler: {warmup_ratio: 0.1}", "scheduler.warmup_ratio needs the run's length"},
      {"max_steps: 9\nscheduler: {warmup_ratio: 0.1, warmup_steps: 2}", "keep one"},
      {"max_steps: 9\nscheduler: {type: cosine, decay_steps: 2}", "decay_steps does nothing"},
      {"max_steps: 9\nscheduler: {type: linear, decay_steps: 0}", "decay_steps must be 1 or more"},
      {"max_steps: 9\nscheduler: {type: wsd, min_lr: 1}", "must not be above optim.lr"},
      {"scheduler: {min_lr: 1e-9}", "scheduler.min_lr does nothing"}};
  for (const auto& [settings, message] : cases) {
    EXPECT_THAT(With(settings).status().message(), testing::HasSubstr(message)) << settings;
  }
}

TEST(OptimizerRules, TheSecondBetaFollowsTheType) {
  EXPECT_EQ(With("optim: {type: adamw_8bit}").value().optim().betas2(), 0.999);
  EXPECT_EQ(With("optim: {type: muon}").value().optim().betas2(), 0.95);
  EXPECT_EQ(With("optim: {type: lion}").value().optim().betas2(), 0.99);
  EXPECT_EQ(With("optim: {type: lion, betas2: 0.999}").value().optim().betas2(), 0.999);
}

TEST(OptimizerMemory, OffloadedStateTakesNoneOfTheDevices) {
  EXPECT_EQ(OptimizerDeviceBytesPerParameter(With("").value()), 8);
  EXPECT_EQ(OptimizerDeviceBytesPerParameter(With("optim: {cpu_offload: true}").value()), 0);
  EXPECT_EQ(OptimizerDeviceBytesPerParameter(With("optim: {type: paged_adamw_8bit}").value()), 0);
}

}  // namespace
}  // namespace hone
