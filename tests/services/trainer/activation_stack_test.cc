#include "services/trainer/activation_stack.h"

#include <set>

#include "services/trainer/gradients.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

constexpr int kTokens = 40;

v1::TokenForest OneForest() {
  v1::TokenForest forest;
  v1::Segment& segment = *forest.add_segments();
  for (int i = 0; i <= kTokens; ++i) {
    segment.add_token_ids(i * 7 % 50);
    segment.add_ce_weights(i > 0);
  }
  return forest;
}

std::vector<MicroBatch> OneExample() { return PackBatch(OneForest(), kTokens, 50).value(); }

TEST(ActivationStackTest, EachPartThatIsForgottenFreesMemory) {
  const auto decoder = TinyDecoder(1);
  const auto adapter = TinyAdapter(2);
  const MicroBatch micro = OneExample()[0];
  Pass pass = decoder->BeginPass(micro.tokens, micro.positions, adapter.get());
  pass.packed = TestBackend().kernels->PlanPacked(micro.segments, decoder->attention_shape());
  const auto values_a_token = [&](const Recomputed& parts) {
    DecoderLayer::Saved saved;
    decoder->layers()[0].Forward(decoder->Embed(pass), pass, saved);
    saved.Forget(parts);
    std::set<const void*> seen;
    int64_t bytes = 0;
    for (const Tensor* tensor : saved.Activations()) {
      if (seen.insert(tensor->storage().data()).second) bytes += tensor->storage().nbytes();
    }
    return bytes / kTokens / TestBackend().value_bytes();
  };
  const ModelConfig config = TinyConfig();
  const int64_t all = values_a_token({});
  const int64_t q = config.heads * config.head_dim;
  EXPECT_LE(values_a_token({.norms = true}), all - 2 * config.hidden);
  EXPECT_LE(values_a_token({.attention_inputs = true}), all - 2 * q);
  EXPECT_LE(values_a_token({.attention = true}), all - q);
  EXPECT_LE(values_a_token({.mlp = true}), all - 3 * config.mlp);
  EXPECT_EQ(values_a_token({true, true, true, true, true}), config.hidden + /*rank=*/8);
}

// On a GPU this runs the bf16 kernels, and the copies on a queue of their own.
TEST(ActivationStackTest, ATightBudgetAndOffloadKeepTheGradient) {
  const auto gradient = [](const ActivationBudget& budget, bool offload) {
    Parameters parameters;
    const auto decoder = TinyDecoder(1);
    const auto adapter = TinyAdapter(2, &parameters);
    decoder->Carry(*adapter, StackSide::kBelow);
    v1::RunSpec spec;
    if (offload) spec.mutable_model()->mutable_ac()->mutable_offload();
    const GradientJob job = {
        .spec = spec, .policy = {decoder.get(), adapter.get()}, .budget = budget};
    EXPECT_TRUE(AccumulateGradients(job, OneForest(), OneExample()).ok());
    return parameters.layers[0].grad;
  };
  const ActivationBudget tight = {.bytes = 0, .layers = 1, .token_bytes = 2, .saving = 1};
  ASSERT_EQ(tight.RecomputedLayers(kTokens), 1);
  const Tensor expected = gradient({}, false);
  EXPECT_TRUE(Close(gradient(tight, false), expected));
  EXPECT_TRUE(Close(gradient({}, true), expected));
  EXPECT_TRUE(Close(gradient(tight, true), expected));
}

}  // namespace
}  // namespace hone
