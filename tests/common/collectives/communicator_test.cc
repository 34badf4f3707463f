#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>

#include <latch>

#include "tests/support/groups.h"

namespace hone {
namespace {

using at::Tensor;
using testing::HasSubstr;

// Whole numbers, so that sums are exact in any order. Each member can make every other's.
Tensor ValuesOf(int rank, int64_t count, at::ScalarType type = at::kFloat) {
  const auto generator = at::detail::createCPUGenerator(rank * 7919 + count);
  return at::randint(-20, 20, {count}, generator).to(type);
}

Tensor AllValues(int size, int64_t count, at::ScalarType type = at::kFloat) {
  std::vector<Tensor> all;
  for (int rank = 0; rank < size; ++rank) all.push_back(ValuesOf(rank, count, type));
  return at::stack(all);
}

std::string FailureOf(const std::function<void()>& work) {
  try {
    work();
  } catch (const PeerLost& lost) {
    return lost.what();
  }
  return "no failure";
}

class GroupOf : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Members, GroupOf, testing::Values(1, 2, 3, 4));

TEST_P(GroupOf, GathersAndScattersInPlaceOrNot) {
  InGroup(GetParam(), [](Communicator& group) {
    const int size = group.size();
    for (const int64_t count : {0, 1, 37, 300'000}) {
      for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
        for (const bool in_place : {false, true}) {
          const Tensor whole = at::zeros({size, count}, type);
          const Tensor part = in_place ? whole[group.rank()] : at::zeros({count}, type);
          part.copy_(ValuesOf(group.rank(), count, type));
          group.AllGather(whole, part).Wait();
          EXPECT_TRUE(whole.equal(AllValues(size, count, type)));

          whole.view(-1).copy_(ValuesOf(group.rank(), size * count, type));
          group.ReduceScatter(part, whole).Wait();
          const Tensor sums = AllValues(size, size * count, type).sum(0).view({size, count});
          EXPECT_TRUE(part.equal(sums[group.rank()]));
        }
      }
    }
  });
}

TEST_P(GroupOf, OverlapsOperationsAndEndsThemInAnyOrder) {
  InGroup(GetParam(), [](Communicator& group) {
    const Tensor all = AllValues(group.size(), 1000);
    const Tensor sum = all[group.rank()].clone();
    const Tensor most = sum.clone();
    const Tensor first = sum.clone();
    const Tensor last = sum.clone();
    std::vector<Pending> pending;
    pending.push_back(group.Broadcast(first, 0));
    pending.push_back(group.AllReduce(sum, Reduction::kSum));
    pending.push_back(group.Broadcast(last, group.size() - 1));
    pending.push_back(group.AllReduce(most, Reduction::kMax));
    for (size_t i = 0; i < pending.size(); ++i) pending[(i + group.rank()) % pending.size()].Wait();
    EXPECT_TRUE(sum.equal(all.sum(0)));
    EXPECT_TRUE(most.equal(all.amax(0)));
    EXPECT_TRUE(first.equal(all[0]));
    EXPECT_TRUE(last.equal(all[-1]));
  });
}

TEST_P(GroupOf, SendsEachMemberItsOwnRowsAndCountsThem) {
  InGroup(GetParam(), [](Communicator& group) {
    const auto rows = [](int from, int to) { return (2 * from + to + 1) % 3; };
    const auto sent = [&](int from, int to) {
      return at::full({rows(from, to), 5}, 10 * from + to);
    };
    std::vector<int64_t> in_rows;
    std::vector<int64_t> out_rows;
    std::vector<Tensor> ins;
    std::vector<Tensor> outs;
    for (int peer = 0; peer < group.size(); ++peer) {
      in_rows.push_back(ins.emplace_back(sent(group.rank(), peer)).size(0));
      out_rows.push_back(outs.emplace_back(sent(peer, group.rank())).size(0));
    }
    const Tensor in = at::cat(ins);
    const Tensor out = at::zeros_like(at::cat(outs));
    group.AllToAll(out, out_rows, in, in_rows).Wait();
    EXPECT_TRUE(out.equal(at::cat(outs)));
    EXPECT_EQ(group.bytes_sent(), in.nbytes() - ins[group.rank()].nbytes());
  });
}

TEST(Group, BroadcastsToManyFromAnyRootWithFourSendsAMemberAtMost) {
  InGroup(11, [](Communicator& group) {
    for (const int root : {0, 3, 10}) {
      const int64_t before = group.bytes_sent();
      const Tensor data = ValuesOf(group.rank(), 1000);
      group.Broadcast(data, root).Wait();
      EXPECT_TRUE(data.equal(ValuesOf(root, 1000)));
      EXPECT_LE(group.bytes_sent() - before, 4 * data.nbytes());
    }
  });
}

TEST(Group, NamesAPeerThatHasGone) {
  std::latch joined(3);
  std::latch noticed(1);
  OnRanks(3, [&](const MeetingPoint& where, int rank) {
    const auto group = JoinGroup(where, {.group = "g", .rank = rank, .size = 3}).value();
    joined.arrive_and_wait();
    if (rank == 1) noticed.wait();
    if (rank != 0) return;
    EXPECT_THAT(FailureOf([&] { group->Broadcast(at::zeros({8}), 2).Wait(); }),
                testing::StartsWith("lost rank 2: "));
    noticed.count_down();
  });
}

TEST(Group, GivesUpOnASilentPeerAtItsTimeoutOrWhenAborted) {
  for (const bool abort : {false, true}) {
    std::latch gave_up(1);
    OnRanks(2, [&](const MeetingPoint& where, int rank) {
      const absl::Duration timeout = abort ? absl::Hours(1) : absl::Seconds(2);
      const auto group =
          JoinGroup(where, {.group = "g", .rank = rank, .size = 2, .timeout = timeout}).value();
      if (rank == 1) return gave_up.wait();
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        if (abort) group->Abort();
      });
      const std::string failure = FailureOf([&] { group->Broadcast(at::zeros({8}), 1).Wait(); });
      EXPECT_THAT(failure, HasSubstr(abort ? "rank 1: the exchange was" : "rank 1: Timed out"));
      gave_up.count_down();
    });
  }
}

TEST(Rendezvous, SaysWhoDidNotCome) {
  const auto host = RendezvousHost::Start({"localhost", 0}).value();
  const Membership second = {.group = "g", .rank = 1, .size = 3, .timeout = absl::Seconds(1)};
  EXPECT_THAT(JoinGroup(host->where(), second).status().message(),
              HasSubstr("rank 0, rank 2 did not come to localhost:"));
  EXPECT_THAT(JoinGroup(host->where(), second).status().message(),
              HasSubstr("another process is rank 1"));
}

TEST(Rendezvous, NamesAHostThatIsNotThereAndAPortThatIsTaken) {
  auto host = RendezvousHost::Start({"127.0.0.1", 0}).value();
  const MeetingPoint where = host->where();
  EXPECT_THAT(RendezvousHost::Start(where).status().message(), HasSubstr("already in use"));
  host.reset();
  const Membership member = {.group = "g", .size = 2, .timeout = absl::Milliseconds(50)};
  EXPECT_THAT(JoinGroup(where, member).status().message(), HasSubstr("cannot reach 127.0.0.1:"));
  EXPECT_TRUE(RendezvousHost::Start(where).ok());
}

TEST(Rendezvous, CanBeCalledOff) {
  const auto host = RendezvousHost::Start({"127.0.0.1", 0}).value();
  const std::jthread waiter([&](const std::stop_token& stop) {
    const Membership member = {.group = "g", .size = 2, .timeout = absl::Hours(1)};
    EXPECT_TRUE(absl::IsCancelled(JoinGroup(host->where(), member, stop).status()));
  });
}

}  // namespace
}  // namespace hone
