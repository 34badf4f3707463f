#include "services/trainer/trainer_metrics.h"

#include <gmock/gmock.h>

#include "common/hub/model_flops.h"
#include "services/trainer/gradient_sample.h"

namespace hone {
namespace {

using testing::HasSubstr;

TEST(TrainerMetrics, ShowMfuOnlyWhereThePeakRateIsKnown) {
  Metrics metrics;
  TrainerMetrics trainer(metrics);
  trainer.Loaded("a", /*tenants=*/1);
  StepReport report = {.rows = 1, .flops = 50, .compute_seconds = 2};
  trainer.Stepped("a", report);
  EXPECT_THAT(metrics.Render(), testing::Not(HasSubstr("mfu")));
  report.peak_flops = 100;
  trainer.Stepped("a", report);
  EXPECT_THAT(metrics.Render(), HasSubstr("\nhone_trainer_mfu_ratio 0.25\n"));
}

TEST(TrainingFlops, AreSixForEachWeightOfQwen3) {
  const ModelConfig qwen = {.layers = 28,
                            .hidden = 1024,
                            .heads = 16,
                            .kv_heads = 8,
                            .head_dim = 128,
                            .mlp = 3072,
                            .vocab = 151936};
  const TrainingFlops flops = CountTrainingFlops(qwen, std::nullopt);
  EXPECT_EQ(flops.per_row + flops.per_target, 6.0 * 595'984'384);
}

TEST(GradientSample, EstimatesZerosInRowsAndInColumnsAndSkipsPadding) {
  for (const int axis : {0, 1}) {
    Parameters parameters;
    const Tensor grad = at::zeros({2 << 20});
    grad.narrow(0, 64, 1 << 20).view({1024, 1024}).slice(axis, 0, 1024, 4).fill_(1);
    parameters.layers.push_back({.grad = grad, .tensors = {{"matrix", 64, {1024, 1024}}}});
    EXPECT_NEAR(GradientSample(parameters).ZeroRatio(), 0.75, 0.01);
  }
}

}  // namespace
}  // namespace hone
