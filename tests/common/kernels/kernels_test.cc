// The device's kernels against the ATen reference on a CPU in fp32, at awkward sizes.
#include <hwy/targets.h>

#include <numeric>
#include <random>

#include "common/kernels/reference/moment_codes.h"
#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/instruction_sets.h"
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
  Projected Put(Projected x) const {
    for (Tensor* part : {&x.value, &x.bias, &x.low_rank}) {
      if (part->defined()) *part = Put(*part);
    }
    for (Projected::Module& module : x.modules) module.b = Put(module.b);
    return x;
  }
  // With every kind of term that the kernels will finish. The last of several modules has none.
  Projected RandomProjected(int64_t tokens, const std::vector<int64_t>& modules) {
    Projected x = {Random({tokens, std::reduce(modules.begin(), modules.end())})};
    const int64_t rank = std::array{16, 0, 8, 40}[projections_++ % 4];
    if (rank == 0 || !kernels_.FinishesProjections(rank)) return x;
    int64_t first = 0;
    for (const int64_t outputs : modules) {
      x.modules.push_back({first, Random({outputs, rank})});
      first += outputs;
    }
    if (rank == 8 && modules.size() > 1) x.modules.pop_back();
    x.low_rank = Random({tokens, std::ssize(x.modules) * rank});
    x.bias = rank > 8 ? Random({first}) : Tensor();
    x.scale = 0.25;
    return x;
  }
  RmsNorm RandomNorm(int64_t size) const { return {{Random({size}), at::ones({size})}, 1e-5}; }
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  const Backend backend_ = TestBackend();
  const Kernels& kernels_ = *backend_.kernels;
  const ReferenceKernels reference_;
  std::mt19937 random_{0};
  int projections_ = 0;
};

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
  for (const int64_t width : {64, 576, 1024, 2560, 5, 579, 64, 8192, 1344}) {
    SCOPED_TRACE(width);
    const int64_t tokens = width == 1344 ? 1031 : Between(1, 101);
    const Tensor residual = Random({tokens, width});
    const Projected delta = RandomProjected(tokens, {width});
    const Tensor grad = Random({tokens, width});
    const RmsNorm norm = RandomNorm(width);
    const RmsNorm device_norm = Put(norm);
    const Normed expected = reference_.AddRmsNorm(residual, delta, norm);
    const Normed actual = kernels_.AddRmsNorm(Put(residual), Put(delta), device_norm);
    EXPECT_TRUE(Close(actual.sum, expected.sum));
    EXPECT_TRUE(Close(actual.normed, expected.normed));
    EXPECT_TRUE(Close(kernels_.AddRmsNorm(actual.sum, {}, device_norm).normed, expected.normed));
    EXPECT_TRUE(
        Close(kernels_.AddRmsNormBackward(Put(grad), Put(residual), actual.sum, device_norm),
              reference_.AddRmsNormBackward(grad, residual, expected.sum, norm)));
    EXPECT_TRUE(Close(device_norm.weight.grad, norm.weight.grad));
  }
}

TEST_P(KernelsTest, SplitQkv) {
  for (int trial = 0; trial < 15; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t dim = std::array{128, 64, 256, 6, 24}[trial % 5];
    const int64_t tokens = Between(1, 70);
    const bool normed = trial % 3 != 2;
    HeadLayout layout = {.heads = 6, .kv_heads = 2, .dim = dim};
    if (normed) layout = {6, 2, dim, RandomNorm(dim), RandomNorm(dim)};
    const HeadLayout device_layout = {6, 2, dim, Put(layout.q_norm), Put(layout.k_norm)};
    const Projected fused = RandomProjected(tokens, {6 * dim, 2 * dim, 2 * dim});
    const Tensor angles = at::randn({tokens, dim / 2});
    const Rotation rotation = {angles.cos(), angles.sin()};
    const Rotation device_rotation = {PutAsIs(rotation.cos), PutAsIs(rotation.sin)};
    const Qkv expected = reference_.SplitQkv(fused, layout, rotation);
    const Qkv actual = kernels_.SplitQkv(Put(fused), device_layout, device_rotation);
    EXPECT_TRUE(Close(actual.q, expected.q));
    EXPECT_TRUE(Close(actual.k, expected.k));
    EXPECT_TRUE(Close(actual.v, expected.v));

    const bool fp8 = trial % 2 == 1 && !backend_.device.is_cpu();
    const auto pool = [&](int64_t width, at::ScalarType type) {
      return PutAsIs(at::zeros({100, 2, width}).to(type));
    };
    const at::ScalarType type = fp8 ? at::kFloat8_e4m3fn : backend_.dtype;
    const KvPages cache = {pool(dim, type), pool(dim, type), fp8 ? pool(2, at::kFloat) : Tensor()};
    const Tensor slots = at::randperm(100, at::kLong).narrow(0, 0, tokens);
    kernels_.SplitAndStoreQkv(Put(fused), device_layout, device_rotation, PutAsIs(slots), cache);
    for (const int which : {0, 1}) {
      Tensor stored = (which == 0 ? cache.keys : cache.values).cpu().to(at::kFloat);
      if (fp8) stored = stored * cache.scales.cpu().narrow(2, which, 1);
      EXPECT_TRUE(Close(
          stored, at::zeros_like(stored).index_copy(0, slots, which == 0 ? expected.k : expected.v),
          fp8 ? 1.0 / 16 : Tolerance()));
    }

    const Qkv grad = {Random({tokens, 6, dim}), Random({tokens, 2, dim}), Random({tokens, 2, dim})};
    EXPECT_TRUE(
        Close(kernels_.SplitQkvBackward(Put(grad), Put(fused), device_layout, device_rotation),
              reference_.SplitQkvBackward(grad, fused, layout, rotation)));
    if (!normed) continue;
    EXPECT_TRUE(Close(device_layout.q_norm.weight.grad, layout.q_norm.weight.grad));
    EXPECT_TRUE(Close(device_layout.k_norm.weight.grad, layout.k_norm.weight.grad));
  }
}

TEST_P(KernelsTest, SwiGlu) {
  for (const int64_t width : {64, 320, 192, 1536, 301, 301}) {
    SCOPED_TRACE(width);
    const int64_t tokens = Between(1, 90);
    Projected gate_up = RandomProjected(tokens, {width, width});
    if (projections_ % 4 == 2) gate_up.value *= 128;
    const Tensor grad = Random({tokens, width});
    EXPECT_TRUE(Close(kernels_.SwiGlu(Put(gate_up)), reference_.SwiGlu(gate_up)));
    EXPECT_TRUE(Close(kernels_.SwiGluBackward(Put(grad), Put(gate_up)),
                      reference_.SwiGluBackward(grad, gate_up)));
  }
}

TEST_P(KernelsTest, ScoreTokensMatchesAutograd) {
  for (const int64_t vocab : {3, 1001, 49153, 151936}) {
    SCOPED_TRACE(vocab);
    // In the first rows the targets are far less likely than fp32 can say.
    Tensor logits = at::randn({9, vocab}) * at::linspace(30, 1, 9).unsqueeze(1);
    const Tensor targets = at::randint(vocab, {9}, at::kLong);
    const TokenScores actual =
        kernels_.ScoreTokens(PutAsIs(logits), PutAsIs(targets), 0.6, backend_.dtype);
    EXPECT_TRUE(at::equal(kernels_.ScoreTokens(PutAsIs(logits), PutAsIs(targets), 0.6, {}).logprobs,
                          actual.logprobs));

    logits = logits.to(at::kDouble).requires_grad_();
    const Tensor all = (logits / 0.6).log_softmax(1);
    const Tensor logprobs = all.gather(1, targets.unsqueeze(1)).squeeze(1);
    logprobs.sum().backward();
    EXPECT_TRUE(Close(actual.logprobs, logprobs, 1e-6));
    EXPECT_TRUE(Close(actual.entropy, -(all.exp() * all).sum(1), 1e-4));
    EXPECT_TRUE(Close(actual.slope * actual.slope_scale.unsqueeze(1), logits.grad()));
  }
}

TEST_P(KernelsTest, SampleDrawsWhereTheCumulativeSumSays) {
  for (const int64_t vocab : {2, 50, 8200, 49153, 151936}) {
    const Tensor logits = at::randn({33, vocab}) * at::linspace(0, 9, 33).unsqueeze(1);
    const Tensor uniforms = at::rand({33});
    const SampledTokens sampled =
        kernels_.Sample(PutAsIs(logits), PutAsIs(at::full({33}, 1.5)), PutAsIs(uniforms));
    const Tensor all = (logits.to(at::kDouble) / 1.5).log_softmax(1);
    const auto drawn = [&](const Tensor& x) {
      return x.gather(1, sampled.ids.cpu().unsqueeze(1)).squeeze(1);
    };
    const Tensor past = drawn(all.exp().cumsum(1)) - uniforms;
    EXPECT_GT(past.min().item<double>(), -3e-6) << vocab;
    EXPECT_LT((past - drawn(all).exp()).max().item<double>(), 3e-6) << vocab;
    EXPECT_TRUE(Close(sampled.logprobs, drawn(all), 1e-5));
  }
}

TEST_P(KernelsTest, AdamW) {
  const Tensor start = at::randn({4, 40'000}).abs();
  const auto run = [&](const Kernels& kernels, const Tensor& x, at::ScalarType type) {
    const Tensor value = at::empty_like(x[0], type);
    const double squares = kernels.SumOfSquares(std::array{x[0], x[1]});
    kernels.AdamW({x[0], x[1], x[2], x[3], value}, {3, 0.1, 0.9, 0.99, 0.2, 1e-8, 0.5});
    EXPECT_TRUE(at::equal(value, x[0].to(type)));
    EXPECT_NEAR(squares, start.slice(0, 0, 2).to(at::kDouble).square().sum().item<double>(), 0.1);
    return x;
  };
  EXPECT_TRUE(Close(run(kernels_, PutAsIs(start), backend_.dtype),
                    run(reference_, start.clone(), at::kFloat), 1e-6));
}

TEST_P(KernelsTest, AdamW8Bit) {
  // Whole blocks, whole vectors, and neither.
  for (const int64_t size : {40'960, 4'104, 4'099}) {
    const int64_t blocks = CeilDiv<int64_t>(size, kMomentBlock);
    // Sizes over all the decades of the codes, and a first block of zeros.
    std::vector<Tensor> start = {at::randn({size}),
                                 at::randn({size}) * at::pow(10, -8 * at::rand({size})),
                                 at::randint(256, {size}, at::kByte),
                                 at::randint(256, {size}, at::kByte),
                                 at::rand({blocks}),
                                 at::rand({blocks}),
                                 MomentTables()};
    start[1].slice(0, 0, kMomentBlock).zero_();
    for (const int i : {4, 5}) start[i].slice(0, 0, blocks / 2).zero_();
    const auto run = [&](const Kernels& kernels, at::Device device, at::ScalarType type) {
      std::vector<Tensor> x;
      for (const Tensor& part : start)
        x.push_back(part.to(device, part.scalar_type(), false, true));
      const Tensor value = at::empty_like(x[0], type);
      kernels.AdamW8Bit({x[0], x[1], x[2], x[3], value}, {x[4], x[5], x[6]},
                        {3, 1e-3, 0.9, 0.99, 0.2, 1e-4, 0.5});
      EXPECT_TRUE(at::equal(value, x[0].to(type)));
      return x;
    };
    const auto expected = run(reference_, at::kCPU, at::kFloat);
    for (const bool unproven : {false, true}) {
      const auto actual =
          run(*TestBackend({.unproven = unproven}).kernels, backend_.device, backend_.dtype);
      for (const int i : {0, 1, 4, 5}) EXPECT_TRUE(Close(actual[i], expected[i], 1e-6)) << i;
      for (const int i : {2, 3}) {
        // A value on the edge between two codes may take either.
        const Tensor apart = (actual[i].cpu().to(at::kInt) - expected[i]).abs();
        EXPECT_LE(apart.max().item<int>(), 1);
        EXPECT_LE(apart.sum().item<int>(), 4);
      }
    }
  }
}

TEST_P(KernelsTest, Fp8ProductsAreWithinTheRoundingOfTheirBlocks) {
  if (!kernels_.FinishesProjections(0) || !ChooseBackend(at::kCUDA, {}, {.fp8 = true}).ok()) {
    GTEST_SKIP()
        << "FP8 products need fused kernels and a Hopper GPU: set HONE_TEST_DEVICE=cuda on one";
  }
  const Kernels& kernels = *TestBackend({.fp8 = true}).kernels;
  // Blocks of very different sizes, so that a scale in the wrong place shows.
  const auto uneven = [&](int64_t rows, int64_t columns, int64_t block_rows) {
    const Tensor sizes = at::randint(-4, 5, {CeilDiv(rows, block_rows), columns / 128}).exp2();
    return Random({rows, columns}) *
           sizes.repeat_interleave(block_rows, 0).repeat_interleave(128, 1).narrow(0, 0, rows);
  };
  for (const auto& [tokens, rows, columns] :
       {std::array{1, 128, 128}, {37, 640, 1024}, {256, 512, 384}}) {
    const Tensor weight = uneven(rows, columns, 128);
    const auto matrix = kernels.LayerMatrix(Put(weight), /*frozen=*/tokens != 37);
    const Tensor x = uneven(tokens, columns, 1);
    const Tensor grad = uneven(tokens, rows, 1);
    EXPECT_TRUE(Close(matrix->Times(Put(x), /*transposed=*/false, rows), x.mm(weight.t()), 0.08));
    EXPECT_TRUE(
        Close(matrix->Times(Put(grad), /*transposed=*/true, columns), grad.mm(weight), 0.08));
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

TEST_P(KernelsTest, NarrowDrawsSampleTheKeptTokensInProportion) {
  constexpr int64_t kDraws = 500;
  const Tensor logits = at::randn({301}) * 2;
  const Tensor all = (logits.to(at::kDouble) / 0.7).softmax(0);
  const Tensor order = all.argsort(0, /*descending=*/true);
  const std::vector<std::pair<float, int32_t>> settings = {{0.8, 0}, {1, 5},      {0.6, 9},
                                                           {0, 0},   {0.99, 999}, {1, 1}};
  for (const auto& [top_p, top_k] : settings) {
    SCOPED_TRACE(testing::Message() << top_p << " " << top_k);
    Tensor kept = all.index_select(0, order.slice(0, 0, top_k == 0 ? 301 : top_k));
    int64_t count = 1;
    while (count < kept.size(0) &&
           (kept.slice(0, 0, count).sum() < top_p * kept.sum()).item<bool>())
      ++count;
    kept = kept.slice(0, 0, count);
    const Tensor expected =
        at::zeros_like(all).index_copy(0, order.slice(0, 0, count), kept / kept.sum() * kDraws);

    // Row 0 has no draw, and must be left alone.
    std::vector<NarrowDraw> draws;
    for (int64_t i = 0; i < kDraws; ++i) {
      draws.push_back({i + 1, 0.7, (i + 0.5F) / kDraws, top_p, top_k});
    }
    const SampledTokens sampled = {PutAsIs(at::full({kDraws + 1}, -1, at::kLong)),
                                   PutAsIs(at::zeros({kDraws + 1}))};
    kernels_.SampleNarrowly(PutAsIs(logits.repeat({kDraws + 1, 1})), draws, sampled);
    EXPECT_EQ(sampled.ids[0].item<int64_t>(), -1);
    const Tensor ids = sampled.ids.cpu().slice(0, 1);
    EXPECT_LT((at::bincount(ids, {}, 301) - expected).abs().max().item<double>(), 1.01);
    EXPECT_GT(expected.index_select(0, ids).min().item<double>(), 0);
    EXPECT_TRUE(Close(sampled.logprobs.slice(0, 1), all.log().index_select(0, ids), 1e-5));
  }
}

TEST_P(KernelsTest, TemperatureZeroIsGreedy) {
  const Tensor logits = at::randn({5, 77'777});
  const SampledTokens sampled =
      kernels_.Sample(PutAsIs(logits), PutAsIs(at::zeros({5})), PutAsIs(at::rand({5})));
  EXPECT_TRUE(at::equal(sampled.ids.cpu(), logits.argmax(1)));
  EXPECT_TRUE(Close(sampled.logprobs, logits.log_softmax(1).amax(1), 1e-5));
}

}  // namespace
}  // namespace hone
