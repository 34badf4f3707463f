#include "services/trainer/trainer_service.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/teacher.h"
#include "common/transport/batch_transport.h"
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

class TrainLoop {
 public:
  TrainLoop(WorkerHost& host, WorkerLink& link, Metrics& metrics)
      : host_(host),
        link_(link),
        steps_(metrics.Counter("hone_trainer_steps_total", "Batches applied.")),
        tokens_(metrics.Counter("hone_trainer_tokens_total", "Tokens trained on.")),
        busy_(metrics.Counter("hone_trainer_busy_seconds_total", "Time spent on batches.")),
        loss_(metrics.Gauge("hone_trainer_loss", "The last step's loss.")),
        grad_norm_(metrics.Gauge("hone_trainer_grad_norm", "The last gradient's norm.")),
        mismatch_kl_(metrics.Gauge("hone_trainer_mismatch_kl",
                                   "The last step's KL between sampler and trainer.")) {}

  absl::Status Run() {
    const c10::InferenceMode no_autograd;
    while (true) {
      // The link itself fails when the orchestrator is lost.
      HONE_ASSIGN_OR_RETURN(const auto command, link_.Receive(absl::Minutes(1)));
      if (!command) continue;
      if (trainer_ && command->has_save_checkpoint()) {
        Save(command->save_checkpoint());
        continue;
      }
      HONE_ASSIGN_OR_RETURN(v1::WorkerEvent answer, Handle(*command));
      HONE_RETURN_IF_ERROR(link_.Send(run_, std::move(answer)));
    }
  }

 private:
  absl::StatusOr<v1::WorkerEvent> Handle(const v1::WorkerCommand& command) {
    v1::WorkerEvent answer;
    if (command.has_load_run()) {
      run_ = RunKey::Of(command);
      spec_ = command.load_run().spec();
      HONE_ASSIGN_OR_RETURN(trainer_, Trainer::Create(spec_, host_, link_.lease_epoch()));
      *answer.mutable_run_loaded() = trainer_->base().Describe();
    } else if (trainer_ && command.has_train_batch()) {
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_trained(), Step(command.train_batch()));
    } else if (trainer_ && command.has_evaluate_batch()) {
      HONE_ASSIGN_OR_RETURN(const v1::Batch batch,
                            ReceiveBatch(command.evaluate_batch().delivery()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_evaluated(), trainer_->Evaluate(batch));
    } else if (trainer_ && command.has_score_batch()) {
      HONE_ASSIGN_OR_RETURN(const v1::Batch batch, ReceiveBatch(command.score_batch().delivery()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_scored(), trainer_->Score(batch));
    } else if (trainer_ && command.has_restore_training()) {
      HONE_RETURN_IF_ERROR(trainer_->Restore(command.restore_training()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_training_restored()->mutable_weights(),
                            trainer_->Publish(/*served=*/true));
    } else if (trainer_ && command.has_export_result()) {
      HONE_RETURN_IF_ERROR(trainer_->Export(command.export_result()));
      *answer.mutable_result_exported()->mutable_version() = trainer_->version();
    } else {
      return absl::FailedPreconditionError(
          absl::StrCat("a trainer cannot carry out command ", command.command_case(), " now"));
    }
    return answer;
  }

  void Save(const v1::SaveCheckpoint& request) {
    trainer_->Save(request, [this](v1::CheckpointSaved saved) {
      v1::WorkerEvent answer;
      *answer.mutable_checkpoint_saved() = std::move(saved);
      link_.Send(run_, std::move(answer)).IgnoreError();  // the loop will find the link broken too
    });
  }

  absl::StatusOr<v1::BatchTrained> Step(const v1::TrainBatch& command) {
    const absl::Time start = absl::Now();
    HONE_ASSIGN_OR_RETURN(v1::Batch batch, ReceiveBatch(command.delivery()));
    if (spec_.data().has_fake() && HasTeacher(spec_)) TrainTowardTeacher(*batch.mutable_tokens());
    v1::BatchTrained trained;
    v1::TrainMetrics& metrics = *trained.mutable_metrics();
    const auto length =
        command.has_schedule_length() ? std::optional(command.schedule_length()) : std::nullopt;
    HONE_ASSIGN_OR_RETURN(
        metrics, trainer_->Train(batch, LearningRate(spec_, command.schedule_step(), length)));
    HONE_ASSIGN_OR_RETURN(*trained.mutable_weights(), trainer_->Publish(!command.unserved()));
    metrics.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));

    if (!std::isfinite(metrics.grad_norm())) {
      LogWarning("step ", batch.step(), ": the gradient is not finite, so it was not applied");
    }
    steps_.Increment();
    tokens_.Increment(static_cast<double>(metrics.trained_tokens()));
    busy_.Increment(metrics.seconds());
    loss_.Set(metrics.loss());
    grad_norm_.Set(metrics.grad_norm());
    mismatch_kl_.Set(metrics.mismatch_kl());
    return trained;
  }

  WorkerHost& host_;
  WorkerLink& link_;
  RunKey run_;
  v1::RunSpec spec_;
  std::unique_ptr<Trainer> trainer_;
  prometheus::Counter& steps_;
  prometheus::Counter& tokens_;
  prometheus::Counter& busy_;
  prometheus::Gauge& loss_;
  prometheus::Gauge& grad_norm_;
  prometheus::Gauge& mismatch_kl_;
};

}  // namespace

HostedService TrainerService(WorkerHost& host) {
  return {v1::WORKER_ROLE_TRAINER, [&host](WorkerLink& link, Metrics& metrics) {
            return TrainLoop(host, link, metrics).Run();
          }};
}

}  // namespace hone
