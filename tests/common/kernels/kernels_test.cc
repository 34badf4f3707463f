// The device's kernels against the ATen reference on a CPU in fp32, at awkward sizes.
#include <hwy/targets.h>

#include <random>

#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

// On a CPU each test runs once for every instruction set that the machine has.
class KernelsTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    at::manual_seed(0);
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  // fp32 values that the device's type holds exactly.
  Tensor Random(at::IntArrayRef shape) const {
    return at::randn(shape).to(backend_.dtype).to(at::kFloat);
  }
  Tensor Put(const Tensor& x) const { return x.to(backend_.options(), false, /*copy=*/true); }
  Tensor PutAsIs(const Tensor& x) const {
    return x.to(backend_.device, x.scalar_type(), false, /*copy=*/true);
  }
  Qkv Put(const Qkv& x) const { return {Put(x.q), Put(x.k), Put(x.v)}; }
  RmsNorm Put(const RmsNorm& norm) const {
    if (!norm.weight.value.defined()) return norm;
    return {{Put(norm.weight.value), PutAsIs(norm.weight.grad)}, norm.epsilon};
  }
  RmsNorm RandomNorm(int64_t size) const { return {{Random({size}), at::ones({size})}, 1e-5}; }
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  const Backend backend_ = TestBackend();
  const Kernels& kernels_ = *backend_.kernels;
  const ReferenceKernels reference_;
  std::mt19937 random_{0};
};

std::vector<int64_t> InstructionSets() {
  const int64_t supported = hwy::SupportedTargets();
  std::vector<int64_t> masks = {supported};
  if (!TestBackend().device.is_cpu()) return masks;
  // A lower bit is a better set, and the baseline's is the highest.
  for (const int64_t better : {HWY_AVX2 - 1, HWY_SSSE3 - 1}) {
    if ((supported & ~better) != masks.back()) masks.push_back(supported & ~better);
  }
  return masks;
}

INSTANTIATE_TEST_SUITE_P(Targets, KernelsTest, testing::ValuesIn(InstructionSets()));

TEST_P(KernelsTest, MatMulInEveryLayout) {
  for (int trial = 0; trial < 64; ++trial) {
    const int64_t m = Between(1, 130);
    const int64_t n = Between(1, trial % 3 == 0 ? 20 : 330);
    const int64_t k = Between(1, trial % 5 == 0 ? 1700 : 100);
    const bool flip_a = (trial & 1) != 0;
    const bool flip_b = (trial & 2) != 0;
    const Tensor a = flip_a ? Random({k, m}).t() : Random({m, k});
    const Tensor b = flip_b ? Random({n, k}).t() : Random({k, n});
    const ProductMode mode = {.scale = 0.5, .accumulate = (trial & 4) != 0};
    const Tensor expected = Random({m, n + 3});
    const Tensor actual = (trial & 8) != 0 ? Put(expected) : PutAsIs(expected);
    reference_.MatMul(a, b, expected.narrow(1, 2, n), mode);
    kernels_.MatMul(Put(a), Put(b), actual.narrow(1, 2, n), mode);
    ASSERT_TRUE(Close(actual, expected)) << "trial " << trial << ": " << m << "x" << k << "x" << n;
  }
}

TEST_P(KernelsTest, FrozenMatrixMultipliesBothWaysAndGivesRows) {
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t tokens = Between(1, 70);
    const int64_t rows = Between(1, trial % 2 == 0 ? 1700 : 60);
    const int64_t columns = Between(1, trial % 3 == 0 ? 1700 : 150);
    const Tensor weight = Random({rows, columns});
    const Tensor x = Random({tokens, columns});
    const Tensor grad = Random({tokens, rows});
    const Tensor ids = at::randint(rows, {tokens}, at::kLong);
    const auto matrix = kernels_.FreezeMatrix(Put(weight));
    // What the output held before must not matter.
    const Tensor y = PutAsIs(grad).fill_(NAN);
    const Tensor grad_x = Put(x).fill_(NAN);
    matrix->Apply(Put(x), y, {});
    matrix->ApplyTransposed(Put(grad), grad_x, {});
    ASSERT_TRUE(Close(y, x.mm(weight.t()))) << rows << "x" << columns;
    ASSERT_TRUE(Close(grad_x, grad.mm(weight))) << rows << "x" << columns;
    ASSERT_TRUE(Close(matrix->Rows(PutAsIs(ids)), weight.index_select(0, ids), 0));
  }
}

TEST_P(KernelsTest, AProductsRowIsTheSameInAnyBatch) {
  if (!backend_.device.is_cpu()) GTEST_SKIP() << "cuBLAS chooses its order by the batch's size";
  const Tensor weight = Random({211, 1000});
  const Tensor x = Random({97, 1000});
  const Tensor together = at::empty({97, 211});
  const Tensor alone = at::empty({1, 211});
  kernels_.ViewMatrix(weight)->Apply(x, together, {});
  kernels_.FreezeMatrix(weight)->Apply(x.narrow(0, 50, 1), alone, {});
  EXPECT_TRUE(at::equal(alone[0], together[50]));
}

TEST_P(KernelsTest, AddRmsNorm) {
  for (const int64_t width : {5, 64, 579}) {
    const Tensor residual = Random({101, width});
    const Tensor delta = Random({101, width});
    const Tensor grad = Random({101, width});
    const RmsNorm norm = RandomNorm(width);
    const RmsNorm device_norm = Put(norm);
    const Normed expected = reference_.AddRmsNorm(residual, delta, norm);
    const Normed actual = kernels_.AddRmsNorm(Put(residual), Put(delta), device_norm);
    EXPECT_TRUE(Close(actual.sum, expected.sum));
    EXPECT_TRUE(Close(actual.normed, expected.normed));
    EXPECT_TRUE(Close(kernels_.AddRmsNorm(actual.sum, {}, device_norm).normed, expected.normed));
    EXPECT_TRUE(Close(kernels_.AddRmsNormBackward(Put(grad), Put(delta), actual.sum, device_norm),
                      reference_.AddRmsNormBackward(grad, delta, expected.sum, norm)));
    EXPECT_TRUE(Close(device_norm.weight.grad, norm.weight.grad));
  }
}

TEST_P(KernelsTest, SplitQkv) {
  for (const int64_t dim : {6, 24, 128}) {
    HeadLayout layout = {.heads = 6, .kv_heads = 2, .dim = dim};
    if (dim > 6) layout = {6, 2, dim, RandomNorm(dim), RandomNorm(dim)};
    const HeadLayout device_layout = {6, 2, dim, Put(layout.q_norm), Put(layout.k_norm)};
    const Tensor fused = Random({37, 10 * dim});
    const Tensor angles = at::randn({37, dim / 2});
    const Rotation rotation = {angles.cos(), angles.sin()};
    const Rotation device_rotation = {PutAsIs(rotation.cos), PutAsIs(rotation.sin)};
    const Qkv expected = reference_.SplitQkv(fused, layout, rotation);
    const Qkv actual = kernels_.SplitQkv(Put(fused), device_layout, device_rotation);
    EXPECT_TRUE(Close(actual.q, expected.q));
    EXPECT_TRUE(Close(actual.k, expected.k));
    EXPECT_TRUE(Close(actual.v, expected.v));

    const Qkv grad = {Random({37, 6, dim}), Random({37, 2, dim}), Random({37, 2, dim})};
    EXPECT_TRUE(
        Close(kernels_.SplitQkvBackward(Put(grad), Put(fused), device_layout, device_rotation),
              reference_.SplitQkvBackward(grad, fused, layout, rotation)));
    if (dim == 6) continue;
    EXPECT_TRUE(Close(device_layout.q_norm.weight.grad, layout.q_norm.weight.grad));
    EXPECT_TRUE(Close(device_layout.k_norm.weight.grad, layout.k_norm.weight.grad));
  }
}

TEST_P(KernelsTest, SwiGlu) {
  for (const double size : {1, 128}) {
    const Tensor gate_up = Random({33, 2 * 301}) * size;
    const Tensor grad = Random({33, 301});
    EXPECT_TRUE(Close(kernels_.SwiGlu(Put(gate_up)), reference_.SwiGlu(gate_up)));
    EXPECT_TRUE(Close(kernels_.SwiGluBackward(Put(grad), Put(gate_up)),
                      reference_.SwiGluBackward(grad, gate_up)));
  }
}

TEST_P(KernelsTest, ScoreTokens) {
  for (const int64_t vocab : {3, 1001, 49153}) {
    const Tensor logits = at::randn({9, vocab}) * 8;
    const Tensor targets = at::randint(vocab, {9}, at::kLong);
    const Tensor grad = at::randn({9});
    const TokenScores expected = reference_.ScoreTokens(logits, targets, 0.6);
    const TokenScores actual = kernels_.ScoreTokens(PutAsIs(logits), PutAsIs(targets), 0.6);
    EXPECT_TRUE(Close(actual.logprobs, expected.logprobs, 1e-5));
    EXPECT_TRUE(Close(actual.entropy, expected.entropy, 1e-4));
    EXPECT_TRUE(Close(actual.lse, expected.lse, 1e-5));
    EXPECT_TRUE(Close(kernels_.ScoreTokensBackward(PutAsIs(grad), PutAsIs(logits), PutAsIs(targets),
                                                   actual.lse, 0.6, backend_.dtype),
                      reference_.ScoreTokensBackward(grad, logits.clone(), targets, expected.lse,
                                                     0.6, at::kFloat)));
  }
}

TEST_P(KernelsTest, EvenlySpreadUniformsSampleTheSoftmax) {
  constexpr int64_t kDraws = 2000;
  const Tensor logits = at::randn({601}) * 3;
  logits[0] = logits[600] = -1e4;
  const Tensor uniforms = at::arange(kDraws, at::kFloat) / kDraws;
  uniforms[-1] = 1 - 0x1p-24;
  const SampledTokens sampled = kernels_.Sample(
      PutAsIs(logits.repeat({kDraws, 1})), PutAsIs(at::full({kDraws}, 0.7)), PutAsIs(uniforms));
  const Tensor ids = sampled.ids.cpu();
  const Tensor counts = at::bincount(ids, {}, 601);
  EXPECT_LT((counts - (logits / 0.7).softmax(0) * kDraws).abs().max().item<float>(), 2.01);
  EXPECT_EQ((counts[0] + counts[600]).item<int64_t>(), 0);
  EXPECT_TRUE(Close(sampled.logprobs, (logits / 0.7).log_softmax(0).index_select(0, ids), 1e-5));
}

TEST_P(KernelsTest, TemperatureZeroIsGreedy) {
  const Tensor logits = at::randn({5, 777});
  const SampledTokens sampled =
      kernels_.Sample(PutAsIs(logits), PutAsIs(at::zeros({5})), PutAsIs(at::rand({5})));
  EXPECT_TRUE(at::equal(sampled.ids.cpu(), logits.argmax(1)));
  EXPECT_TRUE(Close(sampled.logprobs, logits.log_softmax(1).amax(1), 1e-5));
}

}  // namespace
}  // namespace hone
