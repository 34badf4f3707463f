// Packed and paged attention against PyTorch's, with a dense mask and autograd.
#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/forests.h"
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

class AttentionTest : public testing::TestWithParam<AttentionKind> {
 protected:
  void SetUp() override { at::manual_seed(0); }

  Tensor Random(int64_t tokens, int64_t heads, int64_t dim) const {
    return at::randn({tokens, heads, dim}).to(backend_.dtype).to(at::kFloat);
  }
  Tensor Put(const Tensor& x) const { return x.detach().to(backend_.options()); }

  void CheckPacked(const std::vector<PackedSegment>& segments, int64_t heads, int64_t dim) const {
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

    const auto plan = kernels_.PlanPacked(segments, {heads, 2, dim, backend_.device});
    const Qkv device_in = {Put(in.q), Put(in.k), Put(in.v)};
    const Attended actual = plan->Forward(device_in);
    const Qkv grads = plan->Backward(Put(grad), device_in, actual);
    EXPECT_TRUE(Close(actual.out, expected));
    EXPECT_TRUE(Close(grads.v, in.v.grad()));
    // A lone token's q and k have a gradient of exactly zero, which sets no scale.
    if (tokens == std::ssize(segments)) return;
    EXPECT_TRUE(Close(grads.q, in.q.grad()));
    EXPECT_TRUE(Close(grads.k, in.k.grad()));
  }

  void CheckPaged(const std::vector<PagedGroup>& groups, int32_t pages, int64_t heads, int64_t dim,
                  bool fp8) const {
    std::vector<int64_t> slots;
    const auto list = [&](const PagedTokens& tokens, Tensor visible) {
      for (int32_t i = 0; i < tokens.length; ++i) {
        visible.data_ptr<bool>()[slots.emplace_back(tokens.Slot(i))] = true;
      }
      return visible;
    };
    std::vector<Tensor> visible;
    for (const PagedGroup& group : groups) {
      const Tensor prompt = list(group.prompt, at::zeros({pages * kPageTokens}, at::kBool));
      for (const PagedTokens& own : group.sequences) visible.push_back(list(own, prompt.clone()));
    }
    const Tensor used = at::tensor(slots);
    Qkv in = {Random(std::ssize(visible), heads, dim), Random(used.size(0), 2, dim),
              Random(used.size(0), 2, dim) * 1024};
    // Slots that hold no token must not be read.
    const auto pool = [&](int64_t width, at::ScalarType type) {
      return at::full({pages * kPageTokens, 2, width}, NAN).to(type).to(backend_.device);
    };
    const at::ScalarType type = fp8 ? at::kFloat8_e4m3fn : backend_.dtype;
    const KvPages cache = {pool(dim, type), pool(dim, type), fp8 ? pool(2, at::kFloat) : Tensor()};
    kernels_.StoreKv({{}, Put(in.k), Put(in.v)}, used.to(backend_.device), cache);
    if (fp8) {
      const auto stored = [&](const Tensor& x, int which) {
        return (x.cpu().to(at::kFloat) * cache.scales.cpu().narrow(2, which, 1))
            .index_select(0, used);
      };
      EXPECT_TRUE(Close(stored(cache.values, 1), in.v, 1.0 / 16));
      in = {in.q, stored(cache.keys, 0), stored(cache.values, 1)};
    }
    const auto plan = kernels_.PlanPaged(groups, {heads, 2, dim, backend_.device});
    EXPECT_TRUE(Close(plan->Forward(Put(in.q), cache),
                      MaskedAttention(in, at::stack(visible).index_select(1, used))));
  }

  const Backend backend_ = TestBackend({.attention = GetParam()});
  const ReferenceKernels reference_;
  const Kernels& kernels_ = GetParam() == AttentionKind::kEager ? reference_ : *backend_.kernels;
  RandomLayouts layouts_;
};

std::vector<AttentionKind> Kinds() {
  using enum AttentionKind;
  return TestBackend().device.is_cpu() ? std::vector{kAuto, kEager}
                                       : std::vector{kAuto, kEager, kFlash, kCudnn};
}

std::string KindName(const testing::TestParamInfo<AttentionKind>& kind) {
  return std::array{"auto", "flash", "cudnn", "eager"}[static_cast<int>(kind.param)];
}

INSTANTIATE_TEST_SUITE_P(Kinds, AttentionTest, testing::ValuesIn(Kinds()), KindName);

TEST_P(AttentionTest, PackedForestMatchesADenseMask) {
  // cuDNN spends a good part of a second on each new pair of lengths.
  for (int trial = 0; trial < (GetParam() == AttentionKind::kCudnn ? 0 : 20); ++trial) {
    SCOPED_TRACE(trial);
    CheckPacked(layouts_.Forest(std::array{1, 9, 70, 200}[trial % 4]), trial % 3 == 0 ? 2 : 6,
                std::array{8, 24, 64, 128, 256}[trial % 5]);
  }
  CheckPacked({{0, 130, 1528, 0}, {130, 829, 829, 1}, {829, 1528, 1528, 1}}, 4, 128);
}

TEST_P(AttentionTest, DeepTreesMatchADenseMask) {
  for (int trial = 0; trial < (GetParam() == AttentionKind::kCudnn ? 1 : 6); ++trial) {
    SCOPED_TRACE(trial);
    CheckPacked(layouts_.Episodes(4 + 3 * trial, std::array{90, 2, 20}[trial % 3]), 4, 64);
  }
}

TEST_P(AttentionTest, PagedGroupsMatchADenseMask) {
  if (GetParam() == AttentionKind::kFlash || GetParam() == AttentionKind::kCudnn) {
    GTEST_SKIP() << "model.attn does not choose the decode attention";
  }
  for (int trial = 0; trial < 24; ++trial) {
    const bool fp8 = trial >= 12;
    if (fp8 && backend_.device.is_cpu() && GetParam() == AttentionKind::kAuto) break;
    SCOPED_TRACE(trial);
    int32_t pages = 0;
    const auto groups =
        layouts_.Groups(std::array{1, 9, 40}[trial % 3], trial % 5 == 0 ? 1500 : 300,
                        trial % 7 == 0 ? 200 : 50, pages);
    CheckPaged(groups, pages, std::array{6, 2, 4, 14, 32}[trial % 5],
               std::array{24, 64, 128, 256}[trial % 4], fp8);
  }
}

TEST_P(AttentionTest, ExtensionsMatchADenseMask) {
  for (int trial = 0; trial < 13; ++trial) {
    SCOPED_TRACE(trial);
    // The last has more keys than are gathered at once.
    const bool large = trial == 12;
    int32_t pages = 0;
    std::vector<PagedGroup> groups = layouts_.Groups(4, 300, trial % 2 == 0 ? 20 : 250, pages);
    while (large && groups[0].prompt.length * groups[0].sequences.size() < 40'000) {
      groups = layouts_.Groups(30, 3000, 3, pages);
    }
    const int64_t dim = std::array{24, 64, 128}[trial % 3];
    const int64_t slots = int64_t{pages} * kPageTokens;
    std::vector<PagedExtension> extensions;
    std::vector<Tensor> visible;
    for (const auto& [prompt, sequences] : groups) {
      for (const PagedTokens& own : sequences) {
        extensions.push_back({prompt, own, layouts_.Between(1, own.length)});
        const Tensor seen = at::zeros({slots}, at::kBool);
        for (int32_t i = 0; i < prompt.length; ++i) seen.data_ptr<bool>()[prompt.Slot(i)] = true;
        for (int32_t i = 0; i < own.length; ++i) {
          seen.data_ptr<bool>()[own.Slot(i)] = true;
          if (i >= own.length - extensions.back().rows) visible.push_back(seen.clone());
        }
      }
    }
    const Qkv in = {Random(std::ssize(visible), 6, dim), Random(slots, 2, dim),
                    Random(slots, 2, dim)};
    const auto plan = kernels_.PlanExtended(extensions, {6, 2, dim, backend_.device});
    EXPECT_TRUE(Close(plan->Forward(Put(in.q), {Put(in.k), Put(in.v)}),
                      MaskedAttention(in, at::stack(visible))));
  }
}

TEST_P(AttentionTest, ALargeBatchTakesWholeSequences) {
  if (GetParam() != AttentionKind::kAuto) GTEST_SKIP() << "only the tuned kernels plan by size";
  // More than 32 pages to a part, past what a warp holds the numbers of at once.
  std::vector<PagedGroup> groups(1);
  int32_t pages = 0;
  const auto take = [&](int32_t length) {
    PagedTokens tokens = {.length = length};
    while (std::ssize(tokens.pages) < PagesFor(length)) tokens.pages.push_back(pages++);
    return tokens;
  };
  groups[0].prompt = take(backend_.device.is_cpu() ? 100 : 9000);
  for (int i = 0; i < 320; ++i) groups[0].sequences.push_back(take(i == 7 ? 700 : 1 + i % 20));
  CheckPaged(groups, pages, 16, 64, /*fp8=*/false);
}

}  // namespace
}  // namespace hone
