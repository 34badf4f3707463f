// Runs among simulated workers that die, drain and fail at seeded moments.
#include <fstream>
#include <random>

#include "cli/run/workloads.h"
#include "common/service/log.h"
#include "common/spec/load.h"
#include "common/spec/resolve.h"
#include "gmock/gmock.h"
#include "tests/services/orchestrator/runs/simulated_service.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr ModelShape kShape = {"tiny", "llama", "LlamaForCausalLM", 1, 16, 2, 2, 8, 16, 50};
constexpr Workload kWorkload = {"tiny", /*prompts=*/3, /*group=*/2, /*prompt_len=*/4, 3};
constexpr int64_t kSteps = 14;

Fate NoFault(const v1::WorkerCommand& /*command*/, std::optional<v1::WorkerEvent>& /*event*/) {
  return Fate::kObeys;
}

bool Trains(const v1::WorkerCommand& command, int64_t step) {
  return command.has_train_batch() && command.train_batch().schedule_step() == step - 1;
}

class RecoveryTest : public testing::Test {
 protected:
  RecoveryTest() { StartLogging("test", {.level = v1::LOG_LEVEL_ERROR}); }

  v1::RunSpec Spec(std::vector<std::string> overrides = {}) const {
    v1::RunSpec spec = spec_;
    spec.set_max_steps(kSteps);
    spec.mutable_ckpt()->set_enabled(true);
    spec.mutable_ckpt()->set_interval(4);
    EXPECT_EQ(ApplyOverrides(overrides, spec), absl::OkStatus());
    EXPECT_EQ(Resolve(spec), absl::OkStatus());
    return spec;
  }

  void Start(SimulatedService::Director director, int32_t tenants = 1) {
    service_.reset();
    service_.emplace(folder_.path() / "state", tenants, std::move(director));
    service_->AddWorker(v1::WORKER_ROLE_TRAINER);
    for (int i = 0; i < 2; ++i) service_->AddWorker(v1::WORKER_ROLE_ROLLOUT);
  }

  BookedRun Submit(const v1::RunSpec& spec) {
    return service_->queue().Submit(spec, "", "").value();
  }

  static std::string Id(const BookedRun& run) { return run.folder.filename(); }

  v1::Run Await(const BookedRun& submitted, int64_t step = std::numeric_limits<int64_t>::max()) {
    const BookedRun run = service_->queue().Find(Id(submitted)).value();
    for (std::optional<int64_t> seen;;) {
      const std::optional<v1::Run> next = run.status->Next(seen, absl::Seconds(60));
      EXPECT_TRUE(next) << "stuck: " << run.status->Get().DebugString();
      if (!next || next->has_end_time() || next->last_step().step() >= step)
        return run.status->Get();
    }
  }

  static std::string Weights(const BookedRun& run) {
    return ReadFile(RunFolder(run.folder).adapter() / SimulatedWorker::kWeightsFile).value_or("");
  }

  // Returns its weights.
  std::string ExpectWhole(const BookedRun& run) {
    const v1::Run ended = Await(run);
    EXPECT_EQ(ended.state(), v1::RUN_STATE_SUCCEEDED) << ended.error().message();
    const Trace trace = ReadTrace(RunFolder(run.folder).trace()).value();
    EXPECT_EQ(trace.steps.size(), kSteps);
    for (size_t i = 0; i < trace.steps.size(); ++i) EXPECT_EQ(trace.steps[i].step(), i + 1);
    std::vector<int64_t> evaluated;
    for (const v1::Evaluation& each : trace.evaluations) evaluated.push_back(each.step());
    if (!evaluated.empty()) {
      EXPECT_THAT(evaluated, testing::ElementsAre(0, 5, 10, kSteps));
    }
    Database& database = service_->database();
    EXPECT_EQ(
        database
            .Number("SELECT count(*) FROM groups WHERE run = ?1 AND state = 'trained'", {Id(run)})
            .value(),
        kSteps * kWorkload.prompts);
    EXPECT_EQ(database.Number("SELECT count(*) FROM groups WHERE run = ?1", {Id(run)}).value(),
              kSteps * kWorkload.prompts);
    return Weights(run);
  }

  ScratchFolder folder_;
  v1::RunSpec spec_ = WriteBenchInputs(kShape, kWorkload, folder_.path()).value();
  std::optional<SimulatedService> service_;
};

TEST_F(RecoveryTest, FaultsLeaveTheWeightsAndTheTraceAsTheyWouldBe) {
  const std::string eval = "eval={interval: 5, data: {path: " + spec_.data().path() + "}}";
  const std::vector<v1::RunSpec> specs = {
      Spec(),
      Spec({eval, "rollout_transport.type=grpc"}),
      Spec({"ckpt.enabled=false"}),
      Spec({"ckpt.weights_only=true", eval}),
      Spec({"loss.type=clip", "rollout.steps_per_batch=2"}),
      Spec({"rollout.max_staleness=2", eval}),
      Spec({"loss.type=clip", "rollout.steps_per_batch=3", "rollout.max_staleness=1"})};
  Start(NoFault);
  std::vector<std::string> expected;
  expected.reserve(specs.size());
  for (const v1::RunSpec& spec : specs) expected.push_back(ExpectWhole(Submit(spec)));

  int64_t recoveries = 0;
  for (int seed = 0; seed < 6 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    // A run that lost worker after worker would rightly be failed.
    const auto chaos = [random = std::mt19937(seed), calm = 0](const v1::WorkerCommand& command,
                                                               auto& /*event*/) mutable {
      const bool to_server = command.has_start_group() || command.has_update_weights();
      if (--calm > 0 || random() % (to_server ? 60 : 8) != 0) return Fate::kObeys;
      calm = 60;
      return std::array{Fate::kDies, Fate::kDiesBeforeAnswering, Fate::kDrains}[random() % 3];
    };
    Start(chaos, /*tenants=*/1 + seed % 3);
    std::vector<BookedRun> runs;
    runs.reserve(specs.size());
    for (const v1::RunSpec& spec : specs) runs.push_back(Submit(spec));
    Await(runs[seed], /*step=*/7);
    Start(chaos, /*tenants=*/1 + seed % 3);
    for (size_t i = 0; i < specs.size(); ++i) {
      SCOPED_TRACE(i);
      const std::string weights = ExpectWhole(runs[i]);
      if (specs[i].rollout().max_staleness() == 0) {
        EXPECT_EQ(weights, expected[i]);
      }
      recoveries += Await(runs[i]).recoveries();
    }
  }
  EXPECT_GT(recoveries, 20);
}

TEST_F(RecoveryTest, DamagedFilesGiveWayToEarlierOnes) {
  Start(NoFault);
  const std::string expected = ExpectWhole(Submit(Spec()));
  for (const std::vector<std::string>& damaged : std::vector<std::vector<std::string>>{
           {"checkpoints/step_8/weights/hash"},
           {"batches/step_10.binpb"},
           {"checkpoints/step_8/weights/hash", "checkpoints/step_4/checkpoint.json"}}) {
    Start([&, struck = false](const v1::WorkerCommand& command, auto& /*event*/) mutable {
      if (!Trains(command, 12) || std::exchange(struck, true)) return Fate::kObeys;
      for (const std::string& file : damaged)
        std::ofstream(folder_.path() / "state/runs" / command.run_id() / file) << "1";
      return Fate::kDiesBeforeAnswering;
    });
    const BookedRun run = Submit(Spec());
    EXPECT_EQ(ExpectWhole(run), expected);
    EXPECT_THAT(Await(run).warnings(), testing::Contains(HasSubstr("damaged")));
    service_.reset();
  }
}

TEST_F(RecoveryTest, ABatchThatKillsEveryTrainerFailsItsRunAlone) {
  Start(
      [](const v1::WorkerCommand& command, auto& /*event*/) {
        return Trains(command, 6) && command.run_id() == "bench-1" ? Fate::kDiesBeforeAnswering
                                                                   : Fate::kObeys;
      },
      /*tenants=*/2);
  const BookedRun poisoned = Submit(Spec());
  const BookedRun neighbour = Submit(Spec());
  EXPECT_THAT(Await(poisoned).error().message(), HasSubstr("5 workers lost on step 6"));
  ExpectWhole(neighbour);
}

TEST_F(RecoveryTest, AGroupThatKillsEveryServerFailsItsRunAlone) {
  Start(
      [](const v1::WorkerCommand& command, auto& /*event*/) {
        const bool poison = command.start_group().group_id() == 8 && command.run_id() == "bench-1";
        return poison ? Fate::kDiesBeforeAnswering : Fate::kObeys;
      },
      /*tenants=*/2);
  const BookedRun poisoned = Submit(Spec());
  const BookedRun neighbour = Submit(Spec());
  EXPECT_THAT(Await(poisoned).error().message(), HasSubstr("workers lost on step 3"));
  ExpectWhole(neighbour);
}

TEST_F(RecoveryTest, ServersThatEachFailOnceAreTriedAgain) {
  Start([failed = std::set<int64_t>()](const v1::WorkerCommand& command, auto& event) mutable {
    if (command.has_update_weights() && failed.insert(command.lease_epoch()).second) {
      event->mutable_failure()->set_run_only(true);
      event->mutable_failure()->set_transient(true);
    }
    return Fate::kObeys;
  });
  ExpectWhole(Submit(Spec()));
}

TEST_F(RecoveryTest, AReplayTakesTheSplitThatEachStepHad) {
  std::vector<int64_t> splits;  // that the second trainer was given
  Start([&, second = false](const v1::WorkerCommand& command, auto& event) mutable {
    if (second && command.has_train_batch())
      splits.push_back(command.train_batch().micro_batch_tokens());
    if (second) return Fate::kObeys;
    if (Trains(command, 3))
      event->mutable_batch_trained()->mutable_metrics()->set_micro_batch_tokens(64);
    second = Trains(command, 4);
    return second ? Fate::kDiesBeforeAnswering : Fate::kObeys;
  });
  const v1::Run run = Await(Submit(Spec({"max_steps=5"})));
  service_.reset();
  EXPECT_THAT(splits, testing::ElementsAre(0, 0, 64, 64, 64));
  EXPECT_THAT(run.warnings(), testing::Contains(HasSubstr("ran out of memory")));
}

TEST_F(RecoveryTest, ACancelThatRacesACrashStillExportsTheWholeTrace) {
  Start([this, crashes = 0](const v1::WorkerCommand& command, auto& /*event*/) mutable {
    const bool strikes = crashes == 0 ? Trains(command, 7) : command.has_export_result();
    if (!strikes || ++crashes > 2) return Fate::kObeys;
    EXPECT_TRUE(service_->queue().Cancel(command.run_id()).ok());
    return Fate::kDiesBeforeAnswering;
  });
  const BookedRun cancelled = Submit(Spec());
  const v1::Run ended = Await(cancelled);
  EXPECT_EQ(ended.state(), v1::RUN_STATE_CANCELLED);
  EXPECT_EQ(ended.recoveries(), 2);
  Start(NoFault);
  const BookedRun shorter = Submit(Spec({absl::StrCat("max_steps=", ended.last_step().step())}));
  Await(shorter);
  EXPECT_EQ(Weights(cancelled), Weights(shorter));
  EXPECT_NE(Weights(cancelled), "");
}

TEST_F(RecoveryTest, AFullQueueRefusesAndAQueuedRunIsCancelledAtOnce) {
  service_.emplace(folder_.path() / "state", /*tenants=*/1, NoFault);
  const v1::RunSpec spec = Spec();
  const BookedRun first = Submit(spec);
  while (first.status->Get().waiting_for() == "its turn") std::this_thread::yield();
  BookedRun last;
  for (int i = 0; i < 1000; ++i) last = Submit(spec);
  EXPECT_TRUE(absl::IsResourceExhausted(service_->queue().Submit(spec, "", "").status()));
  ASSERT_TRUE(service_->queue().Cancel(Id(last)).ok());
  EXPECT_EQ(Await(last).state(), v1::RUN_STATE_CANCELLED);
  EXPECT_FALSE(fs::exists(last.folder));
  EXPECT_TRUE(service_->queue().Submit(spec, "", "").ok());
}

}  // namespace
}  // namespace hone
