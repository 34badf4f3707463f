#include "common/model/linear.h"

#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

TEST(LinearTest, EachRangeOfRowsUsesItsOwnAdapter) {
  const Backend backend = TestBackend();
  const ModelConfig config = TinyConfig();
  const WeightLoader loader = {backend, LargeRandomWeights(1)};
  const Stack stack = LayerModules(config, 0)[kGateUp].Weights();
  const Tensor weight = loader.LoadLayer({&stack, 1}).value()[0].value;
  const Linear linear(*backend.kernels, 0, kGateUp, weight.size(0),
                      {backend.kernels->LayerMatrix(weight, /*frozen=*/true)}, {});
  const auto first = TinyAdapter(2);
  const auto second = TinyAdapter(3);
  const Tensor x = at::randn({12, config.hidden}, backend.options());
  const auto apply = [&](const std::vector<AdapterRows>& adapters) {
    Linear::Saved saved;
    const Tensor y = WholeOutput(linear.Forward(x, adapters, saved)).to(backend.dtype);
    return at::cat({y, linear.Backward(at::ones_like(y), adapters, saved)}, 1);
  };

  const Tensor mixed = apply({{0, 3, first.get()}, {7, 12, second.get()}});
  EXPECT_TRUE(
      Close(mixed, at::cat({apply({{0, 12, first.get()}}).slice(0, 0, 3), apply({}).slice(0, 3, 7),
                            apply({{0, 12, second.get()}}).slice(0, 7)})));
  EXPECT_FALSE(Close(mixed, apply({})));
}

TEST(LinearTest, AnAdapterGivesTheSameOnEitherSideOfTheBase) {
  if (!TestBackend().kernels->FinishesProjections(8))
    GTEST_SKIP() << "only the fused kernels' matrices have room for an adapter";
  const auto decoder = TinyDecoder(1);
  const Linear& linear = decoder->layers()[0].linear(kQkv);
  const Tensor x = at::randn({21, TinyConfig().hidden}, TestBackend().options());
  const Tensor roomy_grad = at::randn({21, 1024}, x.options());
  std::vector<std::shared_ptr<Adapter>> kept;
  const auto apply = [&](std::optional<StackSide> side, bool has_room) {
    Parameters parameters;
    Adapter& adapter = *kept.emplace_back(TinyAdapter(2, &parameters));
    if (side) decoder->Carry(adapter, *side);
    EXPECT_EQ(adapter.site(0, kQkv).stacked.has_value(), has_room);
    const AdapterRows rows = {0, 21, &adapter};
    Linear::Saved saved;
    const Tensor y = WholeOutput(linear.Forward(x, {&rows, 1}, saved));
    const Tensor grad = linear.Backward(roomy_grad.narrow(1, 0, y.size(1)), {&rows, 1}, saved);
    return std::array{y, grad, parameters.layers[0].grad};
  };

  const auto expected = apply(std::nullopt, false);
  for (const auto& actual : {apply(StackSide::kAbove, true), apply(StackSide::kBelow, true),
                             apply(StackSide::kBelow, false)}) {
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(Close(actual[i], expected[i])) << i;
  }
}

}  // namespace
}  // namespace hone
