#include "services/trainer/trainer_service.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/run_files/run_files.h"
#include "common/service/log.h"
#include "common/service/run_guard.h"
#include "common/spec/teacher.h"
#include "services/trainer/command_queue.h"
#include "services/trainer/optim/schedule.h"
#include "services/trainer/rank_meeting.h"
#include "services/trainer/shared_batch.h"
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

RankPlace PlaceOf(const v1::LoadRun& load) {
  const v1::TrainerRank& rank = load.rank();
  return {rank.rank(), rank.ranks(), {rank.meeting_host(), rank.meeting_port()}, rank.group()};
}

v1::RunLoaded DescribeLoaded(const Trainer& trainer) {
  v1::RunLoaded loaded = trainer.base().Describe();
  const int ranks = trainer.mesh().all->size();
  if (ranks == 1) return loaded;
  loaded.set_device(absl::StrCat(loaded.device(), ", ", ranks, " ranks"));
  if (loaded.has_peak_flops()) loaded.set_peak_flops(loaded.peak_flops() * ranks);
  return loaded;
}

class TrainLoop {
 public:
  TrainLoop(WorkerHost& host, WorkerLink& link, Metrics& metrics)
      : host_(host),
        link_(link),
        metrics_(metrics),
        senders_(link, metrics),
        commands_(link, metrics_, senders_) {}

  absl::Status Run() {
    const c10::InferenceMode no_autograd;
    while (true) {
      HONE_ASSIGN_OR_RETURN(const v1::WorkerCommand command, commands_.Next());
      const RunKey run = RunKey::Of(command);
      v1::WorkerEvent answer;
      const absl::Status status = GuardRun([&] { return TryToHandle(run, command, answer); });
      metrics_.Finished(command);
      if (!status.ok()) {
        metrics_.run_failures.Increment();
        if (place_.ranks > 1) return FailAsRank(run, status);
        Unload(run);
        HONE_RETURN_IF_ERROR(link_.FailRun(run, status));
      } else if (place_.rank == 0 && answer.event_case() != v1::WorkerEvent::EVENT_NOT_SET) {
        HONE_RETURN_IF_ERROR(link_.Send(run, std::move(answer)));
      }
    }
  }

 private:
  absl::Status TryToHandle(const RunKey& run, const v1::WorkerCommand& command,
                           v1::WorkerEvent& answer) try {
    failure_.Clear();
    const absl::Status status = Handle(run, command, answer);
    if (const auto found = trainers_.find(run); found != trainers_.end()) {
      const int64_t sent = found->second->mesh().bytes_sent();
      metrics_.sent_bytes.Increment(static_cast<double>(sent - std::exchange(sent_bytes_, sent)));
    }
    failure_.set_peer_lost(command.has_load_run() && absl::IsDeadlineExceeded(status));
    return status;
  } catch (const PeerLost& lost) {
    failure_.set_peer_lost(true);
    return absl::AbortedError(Describe(lost));
  }

  // The orchestrator ends the leases of all the ranks. Until then this one keeps its connections,
  // or the others could not tell the cause of it all from one that had only noticed.
  absl::Status FailAsRank(const RunKey& run, const absl::Status& why) {
    LogError("run ", run.id, ": ", why.message());
    v1::WorkerEvent event;
    v1::WorkerFailure& failure = *event.mutable_failure();
    failure = RunFailure(why);
    failure.MergeFrom(failure_);
    failure.set_run_only(!failure.peer_lost());
    HONE_RETURN_IF_ERROR(link_.Send(run, std::move(event)));
    while (true) HONE_RETURN_IF_ERROR(commands_.Next().status());
  }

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
                            ShareBatch(command.evaluate_batch().delivery(), *trainer.mesh().all));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_evaluated(), trainer.Evaluate(batch));
    } else if (command.has_score_batch()) {
      HONE_ASSIGN_OR_RETURN(const v1::Batch batch,
                            ShareBatch(command.score_batch().delivery(), *trainer.mesh().all));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_batch_scored(), trainer.Score(batch));
    } else if (command.has_restore_training()) {
      HONE_RETURN_IF_ERROR(trainer.Restore(command.restore_training()));
      HONE_ASSIGN_OR_RETURN(*answer.mutable_training_restored()->mutable_weights(),
                            Publish(trainer, /*served=*/true));
    } else if (command.has_save_checkpoint()) {
      Save(run, trainer, command.save_checkpoint());
    } else if (command.has_export_result()) {
      HONE_ASSIGN_OR_RETURN(*answer.mutable_result_exported(),
                            trainer.Export(command.export_result()));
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
      failure_.set_micro_batch_tokens(tokens);
    };
    const v1::LoadRun& load = command.load_run();
    place_ = PlaceOf(load);
    metrics_.Placed(place_.rank, place_.ranks);
    sent_bytes_ = 0;
    const int64_t epoch = load.has_rank() ? load.trainer_epoch() : link_.lease_epoch();
    v1::WorkerCommand local = command;
    const RunFiles::Duties duties = {
        .trains = true, .leads = place_.rank == 0, .colocated = host_.colocated()};
    HONE_ASSIGN_OR_RETURN(std::shared_ptr<RunFiles> files, RunFiles::Open(link_, duties, local));
    HONE_ASSIGN_OR_RETURN(auto trainer,
                          Trainer::Create(local, host_, epoch, on_retry, place_, std::move(files)));
    loaded = DescribeLoaded(*trainer);
    Trainer& kept = *(trainers_[run] = std::move(trainer));
    metrics_.Loaded(run.id, load.tenants());
    if (place_.rank > 0) return absl::OkStatus();
    return senders_.Add(run, kept.publisher(), load.tenants());
  }

  // It waits for the run's checkpoint, if one is being written.
  void Unload(const RunKey& run) {
    const InPhase phase(WorkPhase::kSaving);
    senders_.Remove(run);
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
    HONE_ASSIGN_OR_RETURN(v1::Batch batch, ShareBatch(command.delivery(), *trainer.mesh().all));
    const int64_t sent_before = trainer.mesh().bytes_sent();
    if (spec.data().has_fake() && HasTeacher(spec)) TrainTowardTeacher(*batch.mutable_tokens());
    if (command.micro_batch_tokens() > 0) trainer.CapMicroBatch(command.micro_batch_tokens());
    const auto length =
        command.has_schedule_length() ? std::optional(command.schedule_length()) : std::nullopt;
    HONE_ASSIGN_OR_RETURN(
        StepReport report,
        trainer.Train(batch, LearningRate(spec, command.schedule_step(), length)));
    if (place_.ranks > 1)
      report.metrics.set_rank_sent_bytes(trainer.mesh().bytes_sent() - sent_before);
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

  absl::StatusOr<v1::PublishedWeights> Publish(Trainer& trainer, bool served) {
    const InPhase phase(WorkPhase::kSyncing);
    const Stopwatch watch;
    absl::StatusOr<v1::PublishedWeights> published = trainer.Publish(served);
    metrics_.publish_seconds.Increment(watch.seconds());
    return published;
  }

  WorkerHost& host_;
  WorkerLink& link_;
  TrainerMetrics metrics_;
  WeightSenders senders_;
  CommandQueue commands_;
  std::map<RunKey, std::unique_ptr<Trainer>> trainers_;  // one attempt of each run at most

  // A trainer of several ranks holds one run at a time.
  RankPlace place_;
  int64_t sent_bytes_ = 0;     // by that run, as far as the metrics have them
  v1::WorkerFailure failure_;  // what there is to add, should this command fail
};

}  // namespace

HostedService TrainerService(WorkerHost& host) {
  return {
      v1::WORKER_ROLE_TRAINER,
      [&host](WorkerLink& link, Metrics& metrics) { return TrainLoop(host, link, metrics).Run(); },
      HostRankMeeting};
}

}  // namespace hone
