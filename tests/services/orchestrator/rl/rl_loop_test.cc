// The loop against simulated workers that act in a seeded random order, come late and get lost.
#include "services/orchestrator/rl/rl_loop.h"

#include <deque>
#include <fstream>
#include <random>

#include "cli/run/workloads.h"
#include "common/artifacts/run_folder.h"
#include "common/spec/resolve.h"
#include "common/transport/batch_transport.h"
#include "gmock/gmock.h"
#include "services/orchestrator/rewards/user_code.h"
#include "services/orchestrator/rl/batch.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kTrainer = 0;
constexpr ModelShape kShape = {"tiny", "llama", "LlamaForCausalLM", 1, 16, 2, 2, 8, 16, 50};
constexpr Workload kWorkload = {"tiny", /*prompts=*/3, /*group=*/2, /*prompt_len=*/4, 3};
constexpr int64_t kRows = 12;

struct Notes final : RunRecord {
  absl::Status GroupsIssued(int64_t, std::span<const Group> groups, int64_t) override {
    for (const Group& group : groups) issued.push_back(group.id);
    return absl::OkStatus();
  }
  absl::Status BatchCut(int64_t step, std::span<const Group> groups) override {
    for (const Group& group : groups) {
      EXPECT_EQ(group.drop_reason, "");
      batched.push_back(group.id);
      for (const Sample& sample : group.samples) {
        tokens.push_back(sample.trajectory.token_ids(0));
        staleness = std::max(staleness, step - 1 - sample.oldest_version().value());
      }
    }
    return absl::OkStatus();
  }
  absl::Status BatchShipped(int64_t, std::span<const Group>) override { return absl::OkStatus(); }
  absl::Status StepTrained(const v1::StepSummary& summary, const v1::BatchTrained&) override {
    EXPECT_EQ(summary.step(), ++steps);
    return absl::OkStatus();
  }
  absl::Status BatchKept(const KeptBatch&) override { return absl::OkStatus(); }
  absl::Status RowsBatched(int64_t, int64_t) override { return absl::InternalError("not in RL"); }
  absl::Status Evaluated(const v1::Evaluation& evaluation) override {
    evaluated.push_back(evaluation.step());
    EXPECT_EQ(evaluation.samples(), kRows);
    return absl::OkStatus();
  }
  absl::Status EvaluationSampled(int64_t step, std::span<const Group> groups) override {
    for (const Group& group : groups) {
      for (const v1::VersionSpan& span : group.samples.at(0).trajectory.versions()) {
        EXPECT_EQ(span.version().step(), step);
      }
    }
    return absl::OkStatus();
  }
  void SetTotalSteps(int64_t total) override { total_steps = total; }
  void FirstTokenSampled(double) override {}
  void Warn(const std::string& message) override { ADD_FAILURE() << message; }

  std::vector<int64_t> issued, batched, evaluated, tokens, settled;
  int64_t steps = 0, total_steps = 0, staleness = 0;
};

class Cluster {
 public:
  Cluster(const v1::RunSpec& spec, const RunInputs& inputs, int seed)
      : spec_(spec),
        random_(seed),
        code_(UserCode::Start(spec, nullptr).value()),
        sampler_(spec, inputs,
                 {std::bind_front(&Cluster::Send, this),
                  [this](Callback callback) { posted_.push_back(std::move(callback)); },
                  code_->judge(), code_->environments()},
                 notes_),
        loop_({spec, inputs, notes_, sampler_, std::bind_front(&Cluster::Send, this), [this] {
                 EXPECT_EQ(loop_.sent_step(), loop_.version());
                 notes_.settled.push_back(loop_.version());
               }}) {}

  Notes Run() {
    EXPECT_EQ(loop_.Start(), absl::OkStatus());
    workers_[kTrainer];
    EXPECT_EQ(loop_.SetTrainer(kTrainer, {}), absl::OkStatus());
    for (int turn = 0; turn < 100'000 && !loop_.done() && !testing::Test::HasFailure(); ++turn) {
      const auto chosen = std::next(workers_.begin(), random_() % workers_.size());
      const int dice = random_() % 100;
      if (dice < 3 && workers_.size() < 4) {
        workers_[++last_server_];
        sampler_.AddServer(last_server_);
      } else if (dice < 5 && chosen->first != kTrainer) {
        const int64_t lost = workers_.extract(chosen).key();
        sampler_.RemoveServer(lost);
      } else if (dice < 25 && !posted_.empty()) {
        // Rewards take any time, so their answers come in any order.
        std::swap(posted_[random_() % posted_.size()], posted_.back());
        const Callback callback = std::move(posted_.back());
        posted_.pop_back();
        EXPECT_EQ(callback(), absl::OkStatus());
      } else if (dice < 70) {
        Obey(chosen->first, chosen->second);
      } else {
        FinishAGroup(chosen->first, chosen->second);
      }
      CheckInflight();
    }
    EXPECT_TRUE(loop_.done());
    return notes_;
  }

 private:
  struct Worker {
    std::deque<v1::WorkerCommand> inbox;
    int64_t version = 0;
    std::vector<std::pair<v1::StartGroup, int64_t>> running;  // with the version at its start
  };

  void Send(int64_t to, v1::WorkerCommand command) {
    if (workers_.contains(to)) workers_.at(to).inbox.push_back(std::move(command));
  }

  // Its log-probs are the version that gave them.
  void ScoreBatch(const v1::Batch& batch, int64_t version) {
    v1::BatchScored reply;
    reply.set_step(batch.step());
    for (const v1::Segment& segment : batch.tokens().segments()) {
      for (int i = 0; i < segment.logprobs_size(); ++i) reply.add_logprobs(version);
    }
    EXPECT_EQ(loop_.OnBatchScored(reply), absl::OkStatus());
  }

  void CheckOldLogprobs(const v1::Batch& batch) const {
    const int64_t first = FirstOfBatch(batch.step(), spec_);
    for (const v1::Segment& segment : batch.tokens().segments()) {
      EXPECT_EQ(segment.old_logprobs_size(), batch.step() == first ? 0 : segment.logprobs_size());
      EXPECT_THAT(segment.old_logprobs(), testing::Each(first - 1));
    }
  }

  void Obey(int64_t id, Worker& worker) {
    if (worker.inbox.empty()) return;
    const v1::WorkerCommand command = std::move(worker.inbox.front());
    worker.inbox.pop_front();
    if (command.has_start_group()) {
      worker.running.emplace_back(command.start_group(), worker.version);
    } else if (command.has_update_weights()) {
      const v1::PublishedWeights& weights = command.update_weights().weights();
      EXPECT_TRUE(fs::exists(weights.snapshot_path()));
      worker.version = weights.version().step();
      v1::WeightsUpdated reply;
      *reply.mutable_version() = weights.version();
      sampler_.OnWeightsUpdated(id, reply);
    } else if (command.has_score_batch()) {
      ScoreBatch(ReceiveBatch(command.score_batch().delivery()).value(), worker.version);
    } else {
      const v1::Batch batch = ReceiveBatch(command.train_batch().delivery()).value();
      EXPECT_EQ(batch.step(), ++worker.version);
      CheckOldLogprobs(batch);
      const fs::path folder = RunFolder(spec_.output_dir()).broadcasts();
      fs::create_directories(folder);
      v1::BatchTrained reply;
      reply.mutable_weights()->mutable_version()->set_step(worker.version);
      reply.mutable_weights()->set_snapshot_path(
          (folder / std::to_string(worker.version)).string());
      std::ofstream(reply.weights().snapshot_path()) << "weights";
      EXPECT_EQ(loop_.OnBatchTrained(reply), absl::OkStatus());
    }
  }

  void FinishAGroup(int64_t id, Worker& worker) {
    if (worker.running.empty()) return;
    std::swap(worker.running[random_() % worker.running.size()], worker.running.back());
    const auto [start, first_version] = worker.running.back();
    worker.running.pop_back();
    v1::GroupFinished reply;
    reply.set_group_id(start.group_id());
    for (const uint64_t seed : start.seeds()) {
      v1::Trajectory& trajectory = *reply.add_trajectories();
      for (const int64_t version : {first_version, worker.version}) {
        trajectory.add_token_ids((seed + start.prompt_ids(0)) % kShape.vocab);
        trajectory.add_logprobs(-1);
        v1::VersionSpan& span = *trajectory.add_versions();
        span.set_tokens(1);
        span.mutable_version()->set_step(version);
      }
    }
    EXPECT_EQ(sampler_.OnGroupFinished(id, reply), absl::OkStatus());
    if (random_() % 10 == 0) {
      EXPECT_EQ(sampler_.OnGroupFinished(id, reply), absl::OkStatus());
    }
  }

  void CheckInflight() const {
    if (!spec_.rollout().has_max_inflight_groups()) return;
    int64_t inflight = 0;
    for (const auto& [id, worker] : workers_) {
      inflight += worker.running.size() +
                  std::ranges::count_if(worker.inbox, &v1::WorkerCommand::has_start_group);
    }
    EXPECT_LE(inflight, spec_.rollout().max_inflight_groups());
  }

  const v1::RunSpec& spec_;
  std::mt19937 random_;
  std::map<int64_t, Worker> workers_;
  int64_t last_server_ = kTrainer;
  Notes notes_;
  std::vector<Callback> posted_;
  std::unique_ptr<UserCode> code_;
  Sampler sampler_;
  RlLoop loop_;
};

class RlLoopTest : public testing::Test {
 protected:
  RlLoopTest() { spec_.mutable_rollout_transport()->set_type(v1::ROLLOUT_TRANSPORT_TYPE_GRPC); }

  Notes Simulate(v1::RunSpec spec, int seed) {
    EXPECT_EQ(Resolve(spec), absl::OkStatus());
    fs::remove_all(spec.output_dir());
    return Cluster(spec, OpenRunInputs(spec).value(), seed).Run();
  }

  ScratchFolder folder_;
  v1::RunSpec spec_ = WriteBenchInputs(kShape, kWorkload, folder_.path()).value();
};

TEST_F(RlLoopTest, TrainsEveryGroupOnceWithinTheStalenessBoundWhateverTheWorkersDo) {
  spec_.set_max_steps(7);
  const Notes reference = Simulate(spec_, 0);
  ASSERT_EQ(reference.issued.size(), 7 * kWorkload.prompts);
  std::set<int64_t> stalenesses;
  for (int seed = 0; seed < 240 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    v1::RunSpec spec = spec_;
    spec.mutable_rollout()->set_max_staleness(seed % 3);
    if (seed % 5 < 2) spec.mutable_rollout()->set_max_inflight_groups(1 + seed % 4);
    const bool evaluate = seed % 2 == 1;
    if (evaluate) {
      spec.mutable_eval()->mutable_data()->set_path(spec.data().path());
      spec.mutable_eval()->set_interval(3);
    }
    const Notes notes = Simulate(spec, seed);
    EXPECT_EQ(notes.steps, 7);
    EXPECT_EQ(notes.batched, reference.issued);
    EXPECT_EQ(notes.tokens, reference.tokens);
    EXPECT_LE(notes.staleness, seed % 3);
    EXPECT_EQ(notes.evaluated,
              (evaluate ? std::vector<int64_t>{0, 3, 6, 7} : std::vector<int64_t>{}));
    EXPECT_EQ(std::ssize(notes.settled), evaluate ? 8 : 7);
    stalenesses.insert(notes.staleness);
  }
  EXPECT_THAT(stalenesses, testing::ElementsAre(0, 1, 2));
}

TEST_F(RlLoopTest, ScoresABatchsLaterStepsBeforeItsFirstIsTrained) {
  spec_.set_max_steps(7);
  spec_.mutable_loss()->set_type(v1::LOSS_TYPE_CLIP);
  const Notes reference = Simulate(spec_, 0);
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const int steps = 2 + seed % 3;
    spec_.mutable_rollout()->set_steps_per_batch(steps);
    spec_.mutable_rollout()->set_max_staleness(seed % 2);
    const Notes notes = Simulate(spec_, seed);
    EXPECT_EQ(notes.batched, reference.issued);
    EXPECT_GE(notes.staleness, steps - 1);
    EXPECT_LE(notes.staleness, steps - 1 + seed % 2);
  }
}

TEST_F(RlLoopTest, EpochsEndWithAShortStepAndOneLastEvaluation) {
  spec_.clear_max_steps();
  spec_.set_epochs(2);
  spec_.mutable_eval()->mutable_data()->set_path(spec_.data().path());
  for (const auto [per_step, steps] : {std::array{5, 5}, {6, 4}, {100, 1}}) {
    spec_.mutable_rollout()->set_prompts_per_step(per_step);
    const Notes notes = Simulate(spec_, per_step);
    EXPECT_EQ(notes.batched.size(), 2 * kRows);
    EXPECT_EQ(notes.total_steps, steps);
    EXPECT_THAT(notes.evaluated, testing::ElementsAre(0, steps));
  }
}

}  // namespace
}  // namespace hone
