#include "services/trainer/trainer_service.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/service/log.h"
#include "common/service/run_guard.h"
#include "common/spec/teacher.h"
#include "common/transport/batch_transport.h"
#include "services/trainer/command_queue.h"
#include "services/trainer/optim/schedule.h"
#include "services/trainer/trainer.h"

namespace hone {
namespace {

// Fake data is the same for every RL algorithm.
void TrainTowardTeacher(v1::TokenForest& fake) {
  for (v1::Segment& segment : *fake.mutable_segments()) {
    *segment.mutable_ref_kl_weights() = segment.rl_weights();
    std::ranges::fill(*segment.mutable_rl_weights(), 0.0F);
  }
}

WorkPhase PhaseOf(const v1::WorkerCommand& command) {
  if (command.has_load_run() || command.has_restore_training()) return WorkPhase::kLoading;
  if (command.has_save_checkpoint() || command.has_export_result()) return WorkPhase::kSaving;
  return WorkPhase::kTraining;
}

class TrainLoop {
 public:
  TrainLoop(WorkerHost& host, WorkerLink& link, Metrics& metrics)
      : host_(host), link_(link), metrics_(metrics), commands_(link, metrics_) {}

  absl::Status Run() {
    const c10::InferenceMode no_autograd;
    while (true) {
      HONE_ASSIGN_OR_RETURN(const v1::WorkerCommand command, commands_.Next());
      const RunKey run = RunKey::Of(command);
      v1::WorkerEvent answer;
      const absl::Status status = GuardRun([&] { return Handle(run, command, answer); });
      metrics_.Finished(command);
      if (!status.ok()) {
        Unload(run);
        metrics_.run_failures.Increment();
        HONE_RETURN_IF_ERROR(link_.FailRun(run, status));
      } else if (answer.event_case() != v1::WorkerEvent::EVENT_NOT_SET) {
        HONE_RETURN_IF_ERROR(link_.Send(run, std::move(answer)));
      }
    }
  }

 private:
  absl::Status Handle(const RunKey& run, const v1::WorkerCommand& command,
                      v1::WorkerEvent& answer) {
    const InPhase phase(PhaseOf(command));
    if (command.has_load_run()) return Load(run, command, *answer.mutable_run_loaded());
    const auto found = trainers_.find(run);
    if (found == trainers_.end()) return absl::OkStatus();
    Trainer& trainer = *found->second;
    if (command.has_unload_run()) {
      Unload(run);
    } else if (command.has_train_batch()) {
      return Step(run, trainer, command.train_batch(), *answer.mutable_batch_trained());
    } else if (command.has_evaluate_batch()) {
      HONE_ASSIGN_OR_RETURN(const v1::Batch batch,
                            ReceiveBatch(command.evaluate_batch().delivery()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_evaluated(), trainer.Evaluate(batch));
    } else if (command.has_score_batch()) {
      HONE_ASSIGN_OR_RETURN(const v1::Batch batch, ReceiveBatch(command.score_batch().delivery()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_scored(), trainer.Score(batch));
    } else if (command.has_restore_training()) {
      HONE_RETURN_IF_ERROR(trainer.Restore(command.restore_training()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_training_restored()->mutable_weights(),
                            Publish(trainer, /*served=*/true));
    } else if (command.has_save_checkpoint()) {
      Save(run, trainer, command.save_checkpoint());
    } else if (command.has_export_result()) {
      HONE_RETURN_IF_ERROR(trainer.Export(command.export_result()));
      *answer.mutable_result_exported()->mutable_version() = trainer.version();
    } else {
      return absl::FailedPreconditionError(
          absl::StrCat("a trainer cannot carry out command ", command.command_case()));
    }
    return absl::OkStatus();
  }

  absl::Status Load(const RunKey& run, const v1::WorkerCommand& command, v1::RunLoaded& loaded) {
    const auto earlier = trainers_.lower_bound({run.id, INT64_MIN});
    if (earlier != trainers_.end() && earlier->first.id == run.id) Unload(RunKey(earlier->first));
    const auto on_retry = [this, id = run.id](int64_t tokens) {
      LogWarning("run ", id, ": out of memory; trying again with micro-batches of ", tokens,
                 " tokens");
      metrics_.memory_retries.Increment();
    };
    HONE_ASSIGN_OR_RETURN(auto trainer,
                          Trainer::Create(command, host_, link_.lease_epoch(), on_retry));
    loaded = trainer->base().Describe();
    trainers_[run] = std::move(trainer);
    metrics_.Loaded(run.id, command.load_run().tenants());
    return absl::OkStatus();
  }

  // It waits for the run's checkpoint, if one is being written.
  void Unload(const RunKey& run) {
    const InPhase phase(WorkPhase::kSaving);
    if (trainers_.erase(run) > 0) metrics_.Unloaded(run.id);
    malloc_trim(0);  // this process's malloc gives nothing back by itself
  }

  void Save(const RunKey& run, Trainer& trainer, const v1::SaveCheckpoint& request) {
    trainer.Save(request, [this, run](v1::CheckpointSaved saved) {
      v1::WorkerEvent answer;
      *answer.mutable_checkpoint_saved() = std::move(saved);
      link_.Send(run, std::move(answer)).IgnoreError();  // the loop will find the link broken too
    });
  }

  absl::Status Step(const RunKey& run, Trainer& trainer, const v1::TrainBatch& command,
                    v1::BatchTrained& trained) {
    const Stopwatch watch;
    const v1::RunSpec& spec = trainer.spec();
    HONE_ASSIGN_OR_RETURN(v1::Batch batch, ReceiveBatch(command.delivery()));
    if (spec.data().has_fake() && HasTeacher(spec)) TrainTowardTeacher(*batch.mutable_tokens());
    if (command.micro_batch_tokens() > 0) trainer.CapMicroBatch(command.micro_batch_tokens());
    const auto length =
        command.has_schedule_length() ? std::optional(command.schedule_length()) : std::nullopt;
    HONE_ASSIGN_OR_RETURN(
        StepReport report,
        trainer.Train(batch, LearningRate(spec, command.schedule_step(), length)));
    HONE_ASSIGN_OR_RETURN(*trained.mutable_weights(), Publish(trainer, !command.unserved()));
    report.metrics.set_seconds(watch.seconds());

    if (!std::isfinite(report.metrics.grad_norm())) {
      LogWarning("run ", run.id, ": step ", batch.step(),
                 ": the gradient is not finite, so it was not applied");
    }
    metrics_.Stepped(run.id, report);
    *trained.mutable_metrics() = std::move(report.metrics);
    return absl::OkStatus();
  }

  absl::StatusOr<v1::PublishedWeights> Publish(const Trainer& trainer, bool served) {
    const InPhase phase(WorkPhase::kSyncing);
    const Stopwatch watch;
    absl::StatusOr<v1::PublishedWeights> published = trainer.Publish(served);
    metrics_.publish_seconds.Increment(watch.seconds());
    return published;
  }

  WorkerHost& host_;
  WorkerLink& link_;
  TrainerMetrics metrics_;
  CommandQueue commands_;
  std::map<RunKey, std::unique_ptr<Trainer>> trainers_;  // one attempt of each run at most
};

}  // namespace

HostedService TrainerService(WorkerHost& host) {
  return {v1::WORKER_ROLE_TRAINER, [&host](WorkerLink& link, Metrics& metrics) {
            return TrainLoop(host, link, metrics).Run();
          }};
}

}  // namespace hone
