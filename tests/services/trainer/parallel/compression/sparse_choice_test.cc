#include "services/trainer/parallel/compression/sparse_choice.h"

#include "tests/support/tensors.h"

namespace hone {
namespace {

TEST(SparseChoiceTest, TheLargestAreThoseOfTopK) {
  at::manual_seed(0);
  // Longer than the sample, and the first is longer than a piece.
  const Tensor normal = at::randn({4300000}).to(TestBackend().device);
  const Tensor some = normal.slice(0, 0, 600000);
  const Tensor clustered = some.clone();
  clustered.slice(0, 1000, 4000) *= 1e6;
  for (const Tensor& values : {normal, clustered, some.round(), some.sign(), some * (some > 3)}) {
    const JoinedVector joined(values.tensor_split({17, 17, 5000}));
    for (const int64_t count : {1, 6000, 50000}) {
      const Tensor indexes = LargestIndexes(joined, count);
      const Tensor largest = std::get<0>(values.abs().topk(count));
      const Tensor found = std::get<0>(values.take(indexes).abs().sort(0, /*descending=*/true));
      EXPECT_TRUE(found.equal(largest.masked_select(largest > 0))) << count;
      EXPECT_TRUE((indexes.diff() > 0).all().item<bool>());
    }
  }
}

TEST(SparseChoiceTest, RandomIndexesAreIndependentDraws) {
  constexpr int64_t kDraws = 4000;
  constexpr int64_t kSize = 50;
  for (const double chance : {0.01, 0.3, 0.9}) {
    const Tensor masks = at::zeros({kDraws, kSize}, at::kDouble);
    for (int64_t seed = 0; seed < kDraws; ++seed) {
      masks[seed].index_fill_(0, RandomIndexes(kSize, chance, seed, at::kCPU), 1);
    }
    // How often each pair is drawn, and on the diagonal each index, in standard deviations.
    const Tensor expected =
        at::full({kSize, kSize}, chance * chance, at::kDouble).fill_diagonal_(chance) * kDraws;
    const Tensor off = (masks.t().mm(masks) - expected) / (expected + 1).sqrt();
    EXPECT_LT(off.abs().max().item<double>(), 5) << chance;
  }
  EXPECT_TRUE(RandomIndexes(9, 1, 0, at::kCPU).equal(at::arange(9)));
  EXPECT_EQ(RandomIndexes(1000, 1e-30, 0, at::kCPU).numel(), 0);
}

}  // namespace
}  // namespace hone
