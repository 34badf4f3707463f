#include "common/model/linear.h"

#include "tests/support/tensors.h"

namespace hone {
namespace {

TEST(LinearTest, EachRangeOfRowsUsesItsOwnAdapter) {
  const Backend backend = TestBackend();
  const ModelConfig config = TinyConfig();
  const WeightLoader loader = {backend, LargeRandomWeights(1)};
  const Stack stack = LayerModules(config, 0)[kGateUp].Weights();
  const Linear linear(loader, 0, kGateUp, loader.LoadLayer({&stack, 1}).value()[0], {});
  const auto first = TinyAdapter(2);
  const auto second = TinyAdapter(3);
  const Tensor x = at::randn({12, config.hidden}, backend.options());
  const auto apply = [&](const std::vector<AdapterRows>& adapters) {
    Linear::Saved saved;
    const Tensor y = linear.Forward(x, adapters, saved);
    return at::cat({y, linear.Backward(at::ones_like(y), adapters, saved)}, 1);
  };

  const Tensor mixed = apply({{0, 3, first.get()}, {7, 12, second.get()}});
  EXPECT_TRUE(
      Close(mixed, at::cat({apply({{0, 12, first.get()}}).slice(0, 0, 3), apply({}).slice(0, 3, 7),
                            apply({{0, 12, second.get()}}).slice(0, 7)})));
  EXPECT_FALSE(Close(mixed, apply({})));
}

}  // namespace
}  // namespace hone
