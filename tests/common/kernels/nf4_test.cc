// The device's NF4 kernels against a decoder that takes one weight at a time, at awkward sizes.
// tests/parity/test_nf4.py compares with bitsandbytes.
#include <random>

#include "common/kernels/reference/nf4_matrix.h"
#include "tests/support/instruction_sets.h"

namespace hone {
namespace {

Tensor DecodeOneByOne(const Nf4Weight& weight) {
  const Nf4View w = weight.View();
  std::vector<float> values(weight.rows * weight.columns);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t block = i / weight.block;
    const float scale = weight.nested
                            ? w.nested_levels[static_cast<const uint8_t*>(w.scales)[block]] *
                                      w.nested_scales[block / weight.nested->block] +
                                  w.offset
                            : static_cast<const float*>(w.scales)[block];
    values[i] = kNf4Levels[i % 2 == 0 ? w.codes[i / 2] / 16 : w.codes[i / 2] % 16] * scale;
  }
  return at::tensor(values).view({weight.rows, weight.columns});
}

// The parameter is an instruction set.
class Nf4Test : public testing::TestWithParam<int64_t> {
 protected:
  struct Modules {
    std::vector<Nf4Weight> coded;  // on the device
    Tensor dense;                  // fp32, on the CPU
  };

  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    at::manual_seed(0);
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  // Any codes, with scales that are plain or nested.
  Modules RandomModules(int64_t count, int64_t most_rows, int64_t columns, int64_t block) {
    std::vector<Nf4Weight> coded;
    std::vector<Tensor> dense;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t rows = Between(1, most_rows);
      const int64_t blocks = CeilDiv(rows * columns, block);
      Nf4Weight w = {rows, columns, block, at::randint(256, {(rows * columns + 1) / 2}, at::kByte),
                     at::rand({blocks})};
      if (Between(0, 2) > 0) {
        const int64_t run = int64_t{32} << Between(0, 3);
        w.scales = at::randint(256, {blocks}, at::kByte);
        w.nested = {at::randn({256}), at::rand({CeilDiv(blocks, run)}), run, 0.25};
      }
      dense.push_back(DecodeOneByOne(w));
      std::vector<Tensor*> tensors = {&w.codes, &w.scales};
      if (w.nested) tensors.insert(tensors.end(), {&w.nested->levels, &w.nested->scales});
      for (Tensor* tensor : tensors) *tensor = tensor->to(backend_.device);
      coded.push_back(w);
    }
    return {coded, at::cat(dense)};
  }

  // Both sides are parts of wider tensors, and what lies around the output must stay.
  testing::AssertionResult ProductMatches(const Matrix& matrix, const Tensor& dense, int64_t tokens,
                                          bool transposed) {
    const Tensor right = (transposed ? dense : dense.t()).to(backend_.dtype).to(at::kFloat);
    const int64_t margin = Between(0, 5) == 0 ? 3 : 8;
    const Tensor wide = at::randn({tokens, right.size(0) + margin}).to(backend_.options());
    const Tensor x = wide.slice(1, margin);
    const ProductMode mode = {.scale = 0.5, .accumulate = Between(0, 1) == 1};
    const at::ScalarType type = Between(0, 1) == 1 ? at::kFloat : backend_.dtype;
    const Tensor actual = at::randn({tokens + 1, right.size(1) + 3}).to(backend_.device, type);
    const Tensor expected = actual.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    const auto inner = [](const Tensor& out) { return out.slice(0, 0, -1).slice(1, 1, -2); };
    inner(expected).addmm_(x.cpu().to(at::kFloat), right, mode.accumulate ? 1 : 0, mode.scale);
    transposed ? matrix.ApplyTransposed(x, inner(actual), mode)
               : matrix.Apply(x, inner(actual), mode);
    // An fp32 output shows that the weights were rounded as a dense matrix's would be.
    return Close(actual, expected, type == at::kFloat ? 1e-4 : Tolerance());
  }

  void ExpectToActAs(const Matrix& matrix, const Tensor& dense, int64_t tokens) {
    SCOPED_TRACE(testing::Message() << tokens << " tokens, " << dense.sizes());
    EXPECT_TRUE(ProductMatches(matrix, dense, tokens, /*transposed=*/false));
    EXPECT_TRUE(ProductMatches(matrix, dense, tokens, /*transposed=*/true));
    const Tensor ids = at::randint(dense.size(0), {tokens}, at::kLong);
    EXPECT_TRUE(Close(matrix.Rows(ids.to(backend_.device)), dense.index_select(0, ids)));
  }

  const Backend backend_ = TestBackend({.unproven = true});
  const Kernels& kernels_ = *backend_.kernels;
  std::mt19937 random_{0};
};

INSTANTIATE_TEST_SUITE_P(Targets, Nf4Test, testing::ValuesIn(InstructionSets()));

TEST_P(Nf4Test, MatrixMultipliesBothWaysAndGivesRows) {
  for (int trial = 0; trial < 36; ++trial) {
    const int64_t unit = std::array{1, 2, 8, 64}[trial % 4];
    const int64_t columns = unit * Between(1, (trial % 3 == 0 ? 1700 : 200) / unit);
    const auto [coded, dense] = RandomModules(Between(1, 3), trial % 3 == 1 ? 1000 : 70, columns,
                                              int64_t{32} << Between(0, trial % 5 == 0 ? 7 : 2));
    ExpectToActAs(*kernels_.QuantizedMatrix(coded, backend_.dtype), dense, Between(1, 90));
  }
}

TEST_P(Nf4Test, DecodeBatchesOfEverySize) {
  for (const int64_t tokens : {1, 2, 3, 4, 7, 8, 9, 12, 13, 16, 17, 32, 33, 48, 63, 64, 65}) {
    const auto [coded, dense] =
        RandomModules(Between(1, 3), 100, 64 * Between(1, 40), int64_t{64} << Between(0, 1));
    const auto matrix = kernels_.QuantizedMatrix(coded, backend_.dtype);
    for (int trial = 0; trial < 3; ++trial) {
      EXPECT_TRUE(ProductMatches(*matrix, dense, tokens, /*transposed=*/false))
          << tokens << " tokens, " << dense.sizes();
    }
  }
}

TEST_P(Nf4Test, AMatrixLargerThanASlabGoesInSeveral) {
  const auto [coded, dense] = RandomModules(3, 300, 104, 64);
  ASSERT_GT(dense.size(0), 128);
  ExpectToActAs(Nf4Matrix(kernels_, coded, backend_.dtype, /*slab_bytes=*/1), dense, 20);
}

TEST_P(Nf4Test, QuantizesAsTheReferenceDoes) {
  for (const auto& [rows, columns] : {std::pair{520, 576}, {64, 104}, {7, 33}, {1, 64}}) {
    const Tensor weight = at::randn({rows, columns}).to(at::kBFloat16);
    weight.flatten().narrow(0, 0, 64).zero_();
    const Nf4Weight actual = kernels_.Quantize(weight.to(backend_.device));
    const Nf4Weight expected = QuantizeBlocks(weight);
    EXPECT_TRUE(actual.codes.cpu().equal(expected.codes));
    EXPECT_TRUE(actual.scales.equal(NestScales(QuantizeBlocks(weight.to(backend_.device))).scales));
    const Tensor values = Nf4Reader(actual).Rows(at::arange(rows).to(backend_.device));
    EXPECT_TRUE(Close(values, DecodeOneByOne(expected), 0.01));
    EXPECT_TRUE(Close(values, weight, 0.16));
    EXPECT_EQ(values.flatten().narrow(0, 0, 64).count_nonzero().item<int64_t>(), 0);
  }
}

TEST_P(Nf4Test, ATokensResultIsTheSameInAnyBatch) {
  if (!backend_.device.is_cpu()) GTEST_SKIP() << "only the CPU's products promise this";
  for (const int64_t columns : {104, 1600}) {
    const auto [coded, dense] = RandomModules(2, 200, columns, 64);
    const auto matrix = kernels_.QuantizedMatrix(coded, backend_.dtype);
    const Tensor x = at::randn({150, columns});
    const Tensor all = matrix->Times(x, /*transposed=*/false, dense.size(0));
    for (const int64_t tokens : {1, 2, 5, 8, 13, 40}) {
      EXPECT_TRUE(matrix->Times(x.narrow(0, 3, tokens), /*transposed=*/false, dense.size(0))
                      .equal(all.narrow(0, 3, tokens)));
    }
  }
}

TEST_P(Nf4Test, ProductsCanBeRecorded) {
  const std::unique_ptr<Recorder> recorder = kernels_.NewRecorder();
  if (!recorder) GTEST_SKIP() << "recording needs a GPU: set HONE_TEST_DEVICE=cuda";
  const auto [coded, dense] = RandomModules(3, 100, 256, 64);
  for (const Kernels* kernels : {&kernels_, TestBackend().kernels}) {
    const auto matrix = kernels->QuantizedMatrix(coded, backend_.dtype);
    for (const int64_t tokens : {16, 80}) {
      const Tensor x = at::zeros({tokens, 256}, backend_.options());
      const Tensor out = matrix->Times(x, /*transposed=*/false, dense.size(0));
      const auto replay = recorder->Record([&] { matrix->Apply(x, out, {}); });
      x.normal_();
      replay();
      EXPECT_TRUE(Close(out, x.cpu().to(at::kFloat).mm(dense.t())));
    }
  }
}

}  // namespace
}  // namespace hone
