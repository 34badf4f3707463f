// A worker with no model, which answers each command at once.
//
// Its weights are a hash of all the batches so far, in their order, and what it samples follows
// from them and the seed. So two runs end alike only if they trained on the same batches, each
// once.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "common/artifacts/checkpoint.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/service/worker_link.h"
#include "common/transport/batch_transport.h"

namespace hone {

class SimulatedWorker {
 public:
  static constexpr const char* kWeightsFile = "hash";

  explicit SimulatedWorker(int32_t vocab) : vocab_(vocab) {}

  std::optional<v1::WorkerEvent> Obey(const v1::WorkerCommand& command) {
    const RunKey key = RunKey::Of(command);
    if (command.has_load_run()) runs_[key] = {};
    if (command.has_unload_run()) runs_.erase(key);
    if (!runs_.contains(key)) return std::nullopt;
    v1::WorkerEvent event;
    const absl::Status status = Answer(command, runs_.at(key), event);
    if (!status.ok()) {
      runs_.erase(key);
      event.mutable_failure()->set_message(status.message());
      event.mutable_failure()->set_run_only(true);
      event.mutable_failure()->set_transient(true);
    }
    if (event.event_case() == v1::WorkerEvent::EVENT_NOT_SET) return std::nullopt;
    event.set_run_id(key.id);
    event.set_attempt(key.attempt);
    return event;
  }

 private:
  struct Weights {
    v1::WeightVersion version;
    uint64_t hash = 0;
  };
  using Path = std::filesystem::path;

  absl::Status Answer(const v1::WorkerCommand& command, Weights& weights,
                      v1::WorkerEvent& event) const {
    if (command.has_load_run()) {
      event.mutable_run_loaded()->set_device("simulated");
    } else if (command.has_start_group()) {
      Sample(command.start_group(), weights, *event.mutable_group_finished());
    } else if (command.has_update_weights()) {
      const v1::PublishedWeights& published = command.update_weights().weights();
      if (!published.has_snapshot_path()) return absl::InternalError("unserved weights");
      weights = {published.version(), std::stoull(published.snapshot_path())};
      *event.mutable_weights_updated()->mutable_version() = weights.version;
    } else if (command.has_train_batch()) {
      return Train(command, weights, *event.mutable_batch_trained());
    } else if (command.has_score_batch()) {
      return Score(command.score_batch(), weights, *event.mutable_batch_scored());
    } else if (command.has_restore_training()) {
      return Restore(command, weights, *event.mutable_training_restored());
    } else if (command.has_save_checkpoint()) {
      Save(command.save_checkpoint().shared_folder(), weights, *event.mutable_checkpoint_saved());
    } else if (command.has_export_result()) {
      *event.mutable_result_exported()->mutable_version() = weights.version;
      const Path folder = command.export_result().shared_folder();
      if (!folder.empty()) return Write(folder, weights);
    }
    return absl::OkStatus();
  }

  void Sample(const v1::StartGroup& start, const Weights& weights, v1::GroupFinished& group) const {
    group.set_group_id(start.group_id());
    for (const uint64_t seed : start.seeds()) {
      v1::Trajectory& trajectory = *group.add_trajectories();
      for (int i = 0; i < start.max_tokens(); ++i) {
        const uint64_t random = MixSeed(seed ^ weights.hash, i);
        trajectory.add_token_ids(static_cast<int32_t>(random % vocab_));
        trajectory.add_logprobs(static_cast<float>(random >> 40) * -0x1p-22F);
      }
      trajectory.set_finish_reason(v1::FINISH_REASON_LENGTH);
      v1::VersionSpan& span = *trajectory.add_versions();
      span.set_tokens(start.max_tokens());
      *span.mutable_version() = weights.version;
    }
  }

  // The path itself carries the weights.
  static v1::PublishedWeights Publish(const Weights& weights, bool served) {
    v1::PublishedWeights published;
    *published.mutable_version() = weights.version;
    if (served) published.set_snapshot_path(std::to_string(weights.hash));
    return published;
  }

  static absl::Status Train(const v1::WorkerCommand& command, Weights& weights,
                            v1::BatchTrained& trained) {
    const absl::StatusOr<v1::Batch> batch = ReceiveBatch(command.train_batch().delivery());
    if (!batch.ok()) return batch.status();
    for (const v1::Segment& segment : batch->tokens().segments()) {
      for (const int32_t id : segment.token_ids()) weights.hash = MixSeed(weights.hash, id);
      for (const float old : segment.old_logprobs())
        weights.hash = MixSeed(weights.hash, static_cast<int64_t>(old));
      trained.mutable_metrics()->set_trained_tokens(trained.metrics().trained_tokens() +
                                                    segment.token_ids_size());
    }
    weights.version.set_step(weights.version.step() + 1);
    weights.version.set_epoch(command.lease_epoch());
    *trained.mutable_weights() = Publish(weights, !command.train_batch().unserved());
    return absl::OkStatus();
  }

  static absl::Status Score(const v1::ScoreBatch& request, const Weights& weights,
                            v1::BatchScored& scored) {
    const absl::StatusOr<v1::Batch> batch = ReceiveBatch(request.delivery());
    if (!batch.ok()) return batch.status();
    scored.set_step(batch->step());
    for (const v1::Segment& segment : batch->tokens().segments()) {
      for (int i = 0; i < segment.logprobs_size(); ++i) scored.add_logprobs(weights.hash % 1000);
    }
    return absl::OkStatus();
  }

  static absl::Status Restore(const v1::WorkerCommand& command, Weights& weights,
                              v1::TrainingRestored& restored) {
    const CheckpointFolder folder(command.restore_training().shared_folder());
    const absl::StatusOr<std::string> hash = ReadFile(folder.weights() / kWeightsFile);
    if (!hash.ok()) return hash.status();
    if (const auto whole = folder.Verify(/*with_optimizer=*/true); !whole.ok())
      return whole.status();
    weights.hash = std::stoull(*hash);
    weights.version.set_step(command.restore_training().step());
    *restored.mutable_weights() = Publish(weights, /*served=*/true);
    return absl::OkStatus();
  }

  static absl::Status Write(const Path& folder, const Weights& weights) {
    if (absl::Status made = MakeFolders(folder); !made.ok()) return made;
    return WriteFileAtomically(folder / kWeightsFile, std::to_string(weights.hash));
  }

  static void Save(const Path& folder, const Weights& weights, v1::CheckpointSaved& saved) {
    *saved.mutable_version() = weights.version;
    const absl::Status written = Write(CheckpointFolder(folder).weights(), weights);
    const absl::StatusOr<Checksums> sums = written.ok() ? ChecksumFiles(folder) : written;
    if (!sums.ok()) return saved.set_error(sums.status().message());
    saved.mutable_checksums()->insert(sums->begin(), sums->end());
  }

  const int32_t vocab_;
  std::map<RunKey, Weights> runs_;
};

}  // namespace hone
