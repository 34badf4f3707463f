// Packed and paged attention against PyTorch's, with a dense mask and autograd.
#include <algorithm>
#include <numeric>
#include <random>

#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

// q: [queries, heads, dim]. visible: [queries, keys].
Tensor MaskedAttention(const Qkv& in, const Tensor& visible) {
  const auto by_head = [](const Tensor& x) { return x.transpose(0, 1).unsqueeze(0); };
  return at::scaled_dot_product_attention(by_head(in.q), by_head(in.k), by_head(in.v), visible, 0,
                                          false, std::nullopt, /*enable_gqa=*/true)[0]
      .transpose(0, 1);
}

class AttentionTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { at::manual_seed(0); }

  int32_t Between(int32_t low, int32_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  Tensor Random(int64_t tokens, int64_t heads, int64_t dim) const {
    return at::randn({tokens, heads, dim}).to(backend_.dtype).to(at::kFloat);
  }
  Tensor Put(const Tensor& x) const { return x.detach().to(backend_.options()); }

  void AddTree(int32_t depth, int32_t longest, std::vector<PackedSegment>& segments) {
    const int32_t begin = segments.empty() ? 0 : segments.back().end;
    const size_t index = segments.size();
    segments.push_back({.begin = begin, .end = begin + Between(1, longest), .depth = depth});
    for (int32_t child = depth < 2 ? Between(0, 3) : 0; child > 0; --child) {
      AddTree(depth + 1, longest, segments);
    }
    segments[index].subtree_end = segments.back().end;
  }

  const Backend backend_ = TestBackend();
  const ReferenceKernels reference_;
  const Kernels& kernels_ = GetParam() ? *backend_.kernels : reference_;
  std::mt19937 random_{0};
};

INSTANTIATE_TEST_SUITE_P(ReferenceAndTuned, AttentionTest, testing::Bool());

TEST_P(AttentionTest, PackedForestMatchesADenseMask) {
  for (int trial = 0; trial < 12; ++trial) {
    const int64_t dim = std::array{8, 24, 64, 128}[trial % 4];
    const int64_t heads = trial % 5 == 0 ? 2 : 6;
    std::vector<PackedSegment> segments;
    for (int32_t tree = Between(1, 3); tree > 0; --tree) {
      AddTree(0, std::array{1, 9, 200}[trial % 3], segments);
    }
    const int64_t tokens = segments.back().end;
    const Tensor visible = at::zeros({tokens, tokens}, at::kBool);
    for (const PackedSegment& s : segments) {
      visible.slice(0, s.begin, s.subtree_end).slice(1, s.begin, s.end).fill_(true);
    }
    const Qkv in = {Random(tokens, heads, dim).requires_grad_(),
                    Random(tokens, 2, dim).requires_grad_(),
                    Random(tokens, 2, dim).requires_grad_()};
    const Tensor grad = Random(tokens, heads, dim);
    const Tensor expected = MaskedAttention(in, visible.tril());
    expected.backward(grad);

    const auto plan = kernels_.PlanPacked(segments, backend_.device);
    const Qkv device_in = {Put(in.q), Put(in.k), Put(in.v)};
    const Attended actual = plan->Forward(device_in);
    const Qkv grads = plan->Backward(Put(grad), device_in, actual);
    SCOPED_TRACE(trial);
    EXPECT_TRUE(Close(actual.out, expected));
    // Together, since a lone token's q and k have a gradient of exactly zero.
    EXPECT_TRUE(Close(at::cat({grads.q, grads.k, grads.v}, 1),
                      at::cat({in.q.grad(), in.k.grad(), in.v.grad()}, 1)));
  }
}

TEST_P(AttentionTest, PagedGroupsMatchADenseMask) {
  constexpr int64_t kPages = 600;
  constexpr int64_t kSlots = kPages * kPageTokens;
  for (int trial = 0; trial < 9; ++trial) {
    const int64_t dim = std::array{24, 64, 128}[trial % 3];
    std::vector<int32_t> free(kPages);
    std::iota(free.begin(), free.end(), 0);
    std::ranges::shuffle(free, random_);
    std::vector<int64_t> used;
    const auto take = [&](int32_t length, const Tensor& visible) {
      PagedTokens tokens = {.length = length};
      for (; std::ssize(tokens.pages) * kPageTokens < length; free.pop_back()) {
        tokens.pages.push_back(free.back());
      }
      for (int32_t i = 0; i < length; ++i) {
        used.push_back(tokens.Slot(i));
        visible.data_ptr<bool>()[used.back()] = true;
      }
      return tokens;
    };
    std::vector<PagedGroup> groups(Between(1, 3));
    std::vector<Tensor> visible;
    for (PagedGroup& group : groups) {
      const Tensor prompt = at::zeros({kSlots}, at::kBool);
      group.prompt = take(Between(1, 300), prompt);
      for (int32_t i = trial < 3 ? 1 : Between(1, 40); i > 0; --i) {
        group.sequences.push_back(take(Between(1, 50), visible.emplace_back(prompt.clone())));
      }
    }
    const Tensor slots = at::tensor(used);
    const Qkv in = {Random(std::ssize(visible), 6, dim), Random(slots.size(0), 2, dim),
                    Random(slots.size(0), 2, dim)};
    // Slots that hold no token must not be read.
    const KvPages cache = {at::full({kSlots, 2, dim}, NAN, backend_.options()),
                           at::full({kSlots, 2, dim}, NAN, backend_.options())};
    kernels_.StoreKv({{}, Put(in.k), Put(in.v)}, slots.to(backend_.device), cache);
    EXPECT_TRUE(Close(kernels_.PlanPaged(groups, backend_.device)->Forward(Put(in.q), cache),
                      MaskedAttention(in, at::stack(visible).index_select(1, slots))))
        << "trial " << trial;
  }
}

}  // namespace
}  // namespace hone
