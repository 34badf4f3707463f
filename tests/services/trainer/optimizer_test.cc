// tests/parity compares whole steps with torch.optim.AdamW.
#include "services/trainer/optim/optimizer.h"

#include "tests/support/tensors.h"

namespace hone {
namespace {

TEST(AdamWTest, AGradientThatIsNotFiniteLeavesNoTrace) {
  const auto train = [](bool poison_first) {
    Parameters parameters;
    TinyAdapter(/*seed=*/1, &parameters);
    Optimizer optimizer(v1::RunSpec(), TestBackend(), parameters);
    const FlatParameters& layer = parameters.layers[0];
    if (poison_first) {
      layer.grad[3] = NAN;
      EXPECT_TRUE(std::isnan(optimizer.Step(0.1)));
    }
    layer.grad.add_(2);
    EXPECT_NEAR(optimizer.Step(0.1), 2 * std::sqrt(layer.grad.numel()), 1e-3);
    EXPECT_TRUE(at::equal(layer.value, layer.master.to(layer.value.scalar_type())));
    return layer.master;
  };
  EXPECT_TRUE(at::equal(train(true), train(false)));
}

}  // namespace
}  // namespace hone
