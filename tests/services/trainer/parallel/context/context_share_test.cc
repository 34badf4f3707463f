// Shares of random forests on threads with real sockets, against PyTorch's attention on the whole.
#include "services/trainer/parallel/context/context_share.h"

#include "tests/support/forests.h"
#include "tests/support/groups.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

// Lets threads share the test's device, which NCCL would not, by going through the host.
class OnTestDevice : public Communicator {
 public:
  explicit OnTestDevice(Communicator& host)
      : Communicator(host.rank(), host.size(), TestBackend().device), host_(host) {}

  Pending AllGather(const Tensor& whole, const Tensor& part) override {
    const Tensor staged = whole.cpu();
    return Deliver(host_.AllGather(staged, part.cpu()), staged, whole);
  }
  Pending AllToAll(const Tensor& out, std::span<const int64_t> out_rows, const Tensor& in,
                   std::span<const int64_t> in_rows) override {
    const Tensor staged = out.cpu();
    return Deliver(host_.AllToAll(staged, out_rows, in.cpu(), in_rows), staged, out);
  }
  Pending Broadcast(const Tensor&, int) override { throw std::logic_error("not needed"); }
  Pending AllReduce(const Tensor&, Reduction) override { throw std::logic_error("not needed"); }
  Pending ReduceScatter(const Tensor&, const Tensor&) override {
    throw std::logic_error("not needed");
  }
  void Abort() override { host_.Abort(); }

 private:
  static Pending Deliver(Pending pending, const Tensor& staged, const Tensor& out) {
    if (out.is_cpu()) return pending;
    pending.Wait();
    out.copy_(staged);
    return {};
  }

  Communicator& host_;
};

// Row i has token i + 1, so a share's tokens tell its rows, and its fillers.
MicroBatch MicroBatchOf(std::vector<PackedSegment> segments) {
  MicroBatch micro = {.segments = std::move(segments)};
  for (int64_t row = 0; row < micro.segments.back().end; ++row) {
    micro.tokens.push_back(row + 1);
    micro.positions.push_back(2 * (row + 1));
    micro.row_keys.push_back(3 * (row + 1));
  }
  return micro;
}

// On the CPU, in fp32.
struct Case {
  MicroBatch micro;
  AttentionShape shape;
  Qkv in;
  Tensor grad;
  Tensor out;
};

Case SolveWhole(std::vector<PackedSegment> segments, int64_t heads, int64_t kv_heads) {
  const int64_t rows = segments.back().end;
  const int64_t dim = TinyConfig().head_dim;
  const Tensor visible = at::zeros({rows, rows}, at::kBool);
  for (const PackedSegment& s : segments) {
    visible.slice(0, s.begin, s.subtree_end).slice(1, s.begin, s.end).fill_(true);
  }
  const auto random = [&](int64_t count) {
    return at::randn({rows, count, dim}).to(TestBackend().dtype).to(at::kFloat).requires_grad_();
  };
  Case whole = {MicroBatchOf(std::move(segments)),
                {heads, kv_heads, dim, TestBackend().device},
                {random(heads), random(kv_heads), random(kv_heads)},
                random(heads).detach()};
  const auto by_head = [](const Tensor& x) { return x.transpose(0, 1).unsqueeze(0); };
  whole.out = at::scaled_dot_product_attention(by_head(whole.in.q), by_head(whole.in.k),
                                               by_head(whole.in.v), visible.tril(), 0, false,
                                               std::nullopt, /*enable_gqa=*/true)[0]
                  .transpose(0, 1);
  whole.out.backward(whole.grad);
  return whole;
}

void CheckShare(const Case& whole, const ContextGroup& group) {
  const Backend backend = TestBackend();
  const ContextShare share(whole.micro, group);
  const Tensor tokens = at::tensor(share.micro().tokens);
  const auto own = [&](const Tensor& x, float filler) {
    return at::constant_pad_nd(x.detach(), {0, 0, 0, 0, 1, 0}, filler).index_select(0, tokens);
  };
  const auto put = [&](const Tensor& x, float filler) {
    return own(x, filler).to(backend.options());
  };
  const auto plan = share.PlanAttention(*backend.kernels, whole.shape);
  const Qkv in = {put(whole.in.q, 1), put(whole.in.k, 1), put(whole.in.v, 1)};
  const Attended result = plan->Forward(in);
  const Qkv grads = plan->Backward(put(whole.grad, 0), in, result);
  // Some of these are all zeros, which set no scale.
  const auto close = [&](const Tensor& actual, const Tensor& expected, float filler) {
    return Close(actual.cpu().to(at::kFloat) + 1, own(expected, filler) + 1);
  };
  EXPECT_TRUE(close(result.out, whole.out, 1));
  EXPECT_TRUE(close(grads.q, whole.in.q.grad(), 0));
  EXPECT_TRUE(close(grads.k, whole.in.k.grad(), 0));
  EXPECT_TRUE(close(grads.v, whole.in.v.grad(), 0));
  for (const Tensor& x : {result.out, grads.q, grads.k, grads.v}) {
    EXPECT_TRUE(x.is_contiguous() && x.scalar_type() == backend.dtype);
  }
}

class ContextShareTest : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, ContextShareTest, testing::Values(1, 2, 3, 4, 5));

TEST_P(ContextShareTest, AttentionMatchesADenseMaskOverAllRows) {
  at::manual_seed(0);
  RandomLayouts layouts;
  // Among them: fewer heads than ranks, and ranks whose heads straddle two KV heads unevenly.
  constexpr std::pair<int, int> kHeads[] = {{8, 4}, {4, 1}, {9, 3}, {14, 2},
                                            {2, 2}, {1, 1}, {6, 6}};
  std::vector<Case> cases = {SolveWhole({{0, 1, 1, 0}}, 4, 2), SolveWhole({{0, 3, 3, 0}}, 4, 2),
                             SolveWhole({{0, 700, 700, 0}}, 4, 2)};
  for (int trial = 0; trial < 28; ++trial) {
    const int longest = std::array{1, 4, 20, 60}[trial % 4];
    const auto [heads, kv_heads] = kHeads[trial % 7];
    cases.push_back(SolveWhole(
        trial % 3 == 0 ? layouts.Episodes(6, longest) : layouts.Forest(longest), heads, kv_heads));
  }
  InGroup(GetParam(), [&](Communicator& host) {
    OnTestDevice ranks(host);
    for (size_t index = 0; index < cases.size(); ++index) {
      for (const auto style : {v1::CONTEXT_STYLE_RING, v1::CONTEXT_STYLE_ULYSSES}) {
        SCOPED_TRACE(testing::Message() << v1::ContextStyle_Name(style) << ", case " << index);
        CheckShare(cases[index], {&ranks, style});
      }
    }
  });
}

// A target's id is its index plus 1.
MicroBatch WithRandomTargets(RandomLayouts& layouts, int32_t rows, int32_t targets) {
  MicroBatch micro = MicroBatchOf({{0, rows, rows, 0}});
  for (int32_t target = 0; target < targets; ++target) {
    micro.predicting_rows.push_back(layouts.Between(0, rows - 1));
    micro.targets.push_back(target + 1);
    micro.places.push_back({0, target});
  }
  return micro;
}

TEST_P(ContextShareTest, EachTargetIsScoredOnceAndEveryRankSeesAll) {
  InGroup(GetParam(), [&](Communicator& host) {
    OnTestDevice ranks(host);
    RandomLayouts layouts;
    for (int trial = 0; trial < 40; ++trial) {
      const int32_t rows = layouts.Between(1, 12);
      const MicroBatch whole = WithRandomTargets(layouts, rows, layouts.Between(1, 9));
      const ContextShare share(whole, {&ranks});
      const MicroBatch& own = share.micro();
      EXPECT_EQ(std::ssize(own.tokens), CeilDiv(rows, ranks.size()));
      EXPECT_EQ(own.targets.size(), std::max<size_t>(own.places.size(), 1));
      const Tensor tokens = at::tensor(own.tokens);
      EXPECT_TRUE(at::tensor(own.positions).equal(2 * tokens));
      EXPECT_TRUE(std::ranges::equal(own.row_keys, own.tokens, {}, {},
                                     [](uint64_t token) { return 3 * token; }));

      const auto put = [&](const Tensor& x) { return x.to(ranks.device(), at::kFloat); };
      const Tensor targets = put(at::tensor(own.targets));
      const TokenScores all =
          share.Gather({targets, put(tokens.index_select(0, at::tensor(own.predicting_rows)))});
      EXPECT_TRUE(all.logprobs.equal(put(at::tensor(whole.targets))));
      EXPECT_TRUE(all.entropy.equal(put(at::tensor(whole.predicting_rows) + 1)));
      EXPECT_TRUE(share.Own(all.logprobs).equal(targets));
    }
  });
}

}  // namespace
}  // namespace hone
