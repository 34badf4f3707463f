// The relay against scripted workers, and against ones that fail, come and go in a seeded order.
#include "services/orchestrator/sampling/weight_relay.h"

#include <deque>
#include <fstream>
#include <random>

#include "absl/time/clock.h"
#include "common/artifacts/run_folder.h"
#include "gmock/gmock.h"
#include "services/orchestrator/sampling/broadcast_route.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr int64_t kTrainer = 100;

class WeightRelayTest : public testing::Test {
 protected:
  void Begin(v1::WeightBroadcastType type, double timeout_seconds = 1200) {
    v1::RunSpec spec;
    spec.set_output_dir(scratch_.path());
    spec.mutable_weight_broadcast()->set_type(type);
    spec.mutable_weight_broadcast()->set_timeout_seconds(timeout_seconds);
    fs::create_directories(folder_);
    relay_.emplace(spec, [this](int64_t to, v1::WorkerCommand command) {
      inboxes_[to].push_back(std::move(command));
    });
    relay_->SetTrainer(kTrainer);
    for (const int server : {1, 2}) relay_->AddServer(server, absl::StrCat("server ", server));
  }

  static v1::PublishedWeights Version(int64_t step) {
    v1::PublishedWeights weights;
    weights.mutable_version()->set_step(step);
    weights.set_hash(1000 + step);
    return weights;
  }
  v1::PublishedWeights Write(int64_t step, bool delta) const {
    v1::PublishedWeights weights = Version(step);
    const std::string path = folder_ / absl::StrCat(step, delta ? ".delta" : "");
    std::ofstream(path) << "weights";
    delta ? weights.set_delta_path(path) : weights.set_snapshot_path(path);
    weights.set_base_step(step - 1);
    return weights;
  }
  static v1::WeightsUpdated Served(int64_t step, int64_t transfer = 0) {
    v1::WeightsUpdated reply;
    reply.mutable_version()->set_step(step);
    reply.set_hash(1000 + step);
    reply.set_transfer(transfer);
    return reply;
  }
  v1::WorkerCommand Pop(int64_t worker) {
    v1::WorkerCommand command = inboxes_[worker].at(0);
    inboxes_[worker].pop_front();
    return command;
  }
  // Answers the next broadcast that the servers were asked for, and gives its group.
  int64_t Broadcast(const std::vector<int64_t>& servers) {
    v1::UpdateWeights update;
    for (const int64_t server : servers) {
      while (!inboxes_[server].at(0).has_update_weights()) Pop(server);
      update = Pop(server).update_weights();
      EXPECT_EQ(update.group().size(), servers.size() + 1);
      relay_->OnUpdated(server, Served(update.weights().version().step(), update.transfer()));
    }
    v1::WeightsSent sent;
    sent.set_transfer(update.transfer());
    relay_->OnSent(sent);
    return update.group().id();
  }
  int64_t files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  ScratchFolder scratch_;
  const fs::path folder_ = RunFolder(scratch_.path()).broadcasts();
  std::map<int64_t, std::deque<v1::WorkerCommand>> inboxes_;
  std::optional<WeightRelay> relay_;
};

TEST_F(WeightRelayTest, KeepsASnapshotUntilEveryServerHasMovedOn) {
  Begin(v1::WEIGHT_BROADCAST_TYPE_FILESYSTEM);
  for (const int step : {1, 2, 3}) relay_->Publish(Write(step, /*delta=*/false));
  relay_->OnUpdated(1, Served(3));
  EXPECT_EQ(files(), 3);
  relay_->OnUpdated(2, Served(1));
  EXPECT_EQ(files(), 2);
  relay_->RemoveServer(2);
  EXPECT_EQ(files(), 1);
  EXPECT_TRUE(fs::exists(folder_ / "3"));
  EXPECT_TRUE(inboxes_[kTrainer].empty());
}

TEST_F(WeightRelayTest, FilesBringEveryServerUpToDateWhateverFails) {
  Begin(v1::WEIGHT_BROADCAST_TYPE_FILESYSTEM);
  std::mt19937 random(1);
  std::map<int64_t, int64_t> held = {{1, kNoStep}, {2, kNoStep}};
  int64_t step = 0;
  int64_t snapshots_asked = 0;
  const auto obey = [&](int64_t server, bool may_fail) {
    if (inboxes_[server].empty()) return;
    const v1::UpdateWeights update = Pop(server).update_weights();
    const v1::PublishedWeights& weights = update.weights();
    v1::WeightsUpdated reply = Served(weights.version().step(), update.transfer());
    const bool delta = weights.has_delta_path();
    if (!delta || held[server] != kNoStep) {
      ASSERT_TRUE(fs::exists(delta ? weights.delta_path() : weights.snapshot_path()));
      ASSERT_TRUE(!delta || held[server] == weights.base_step());
    }
    const bool fails = delta && (held[server] == kNoStep || (may_fail && random() % 10 == 0));
    held[server] = fails ? kNoStep : weights.version().step();
    if (fails) reply.set_error("damaged");
    relay_->OnUpdated(server, reply);
  };
  const auto write_snapshot = [&] {
    if (std::exchange(inboxes_[kTrainer], {}).empty()) return;
    ++snapshots_asked;
    v1::WeightsSent sent;
    const bool ahead = random() % 2 == 0;  // the trainer tells of this version only afterwards
    *sent.mutable_weights() = Write(step += ahead, /*delta=*/false);
    relay_->OnSent(sent);
    if (ahead) relay_->Publish(Write(step, /*delta=*/true));
  };
  for (int turn = 0; turn < 3000; ++turn) {
    const int64_t server = std::next(held.begin(), random() % held.size())->first;
    if (const auto draw = random() % 100; draw < 20) {
      ++step;
      relay_->Publish(Write(step, /*delta=*/step > 1 && random() % 8 > 0));
    } else if (draw < 30) {
      write_snapshot();
    } else if (draw < 32) {
      held.erase(server);
      relay_->RemoveServer(server);
      held[1000 + turn] = kNoStep;
      relay_->AddServer(1000 + turn, "a newcomer");
    } else {
      obey(server, /*may_fail=*/true);
    }
  }
  for (int turn = 0; turn < 100; ++turn) {
    write_snapshot();
    for (const auto& [server, unused] : held) obey(server, /*may_fail=*/false);
  }
  EXPECT_THAT(held, testing::Each(testing::Pair(testing::_, step)));
  EXPECT_GT(snapshots_asked, 20);
  EXPECT_LE(files(), 2);
  EXPECT_EQ(relay_->Check(), absl::OkStatus());
}

TEST_F(WeightRelayTest, AGroupLastsWhileItsMembersStayAndANewcomerHoldsNobodyUp) {
  Begin(v1::WEIGHT_BROADCAST_TYPE_NCCL);
  relay_->Publish(Version(1));
  const int64_t first = Broadcast({1, 2});
  relay_->Publish(Version(2));
  EXPECT_EQ(Broadcast({1, 2}), first);
  relay_->AddServer(3, "server 3");
  relay_->Publish(Version(3));
  EXPECT_EQ(Broadcast({1, 2}), first);
  EXPECT_NE(Broadcast({3}), first);  // brings version 2, and all three then meet for 3
  const int64_t joined = Broadcast({1, 2, 3});

  relay_->Publish(Version(4));
  relay_->RemoveServer(2);
  for (const int server : {1, 3}) {
    EXPECT_EQ(Pop(server).update_weights().group().id(), joined);
    EXPECT_EQ(Pop(server).leave_weight_group().id(), joined);
  }
  EXPECT_GT(Broadcast({1, 3}), joined);
  EXPECT_TRUE(inboxes_[1].empty());
}

TEST_F(WeightRelayTest, AServerWithTheWrongHashEndsTheRunThoughItAnswersFirst) {
  Begin(v1::WEIGHT_BROADCAST_TYPE_NCCL);
  relay_->Publish(Version(1));
  v1::WeightsUpdated reply = Served(2);
  reply.set_hash(7);
  relay_->OnUpdated(2, reply);
  EXPECT_EQ(relay_->Check(), absl::OkStatus());
  relay_->Publish(Version(2));
  EXPECT_THAT(relay_->Check().message(), HasSubstr("server 2 serves weights with hash"));
}

TEST_F(WeightRelayTest, NamesTheServerThatStaysBehind) {
  Begin(v1::WEIGHT_BROADCAST_TYPE_FILESYSTEM, /*timeout_seconds=*/0.01);
  relay_->Publish(Write(1, /*delta=*/false));
  relay_->OnUpdated(1, Served(1));
  absl::SleepFor(absl::Milliseconds(60));
  EXPECT_THAT(relay_->Check().message(), HasSubstr("did not reach server 2 within 0.01 s"));
}

TEST(BroadcastRoute, GivesUpOnABroadcastThatAlwaysFails) {
  RelayState state = {.send = [](int64_t, v1::WorkerCommand) {}, .trainer = kTrainer};
  state.servers[1].name = "server 1";
  state.latest.emplace();
  BroadcastRoute route(state, /*first_pause_seconds=*/0);
  absl::Status status;
  for (int tries = 0; status.ok() && tries < 100; ++tries) {
    route.Advance();
    v1::WeightsUpdated reply;
    reply.set_transfer(state.last_transfer);
    reply.set_error("refused");
    status = route.OnUpdated(1, reply);
  }
  EXPECT_THAT(status.message(), HasSubstr("in 7 tries; server 1 says: refused"));
}

}  // namespace
}  // namespace hone
