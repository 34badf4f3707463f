#include "services/orchestrator/runs/checkpointer.h"

#include <algorithm>

#include "common/artifacts/run_folder.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/print.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr double kMostSecondsBetween = 600;
// It doubles from there. Otherwise faults every few minutes would leave a run with no checkpoint.
constexpr double kSecondsAfterFault = 60;

// Of two equal scores the earlier wins, so that a flat curve saves nothing more.
std::vector<int64_t> Best(const std::set<int64_t>& steps, const Scores& scores, size_t count) {
  std::vector<int64_t> scored;
  std::ranges::copy_if(steps, std::back_inserter(scored),
                       [&](int64_t step) { return scores.contains(step); });
  std::ranges::stable_sort(scored, std::greater(), [&](int64_t step) { return scores.at(step); });
  scored.resize(std::min(scored.size(), count));
  return scored;
}

bool IsMultiple(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

std::set<int64_t> StepsToKeep(const std::set<int64_t>& steps, const Scores& scores,
                              const v1::CheckpointSpec& ckpt) {
  std::set<int64_t> kept(
      std::prev(steps.end(), std::min<int64_t>(std::ssize(steps), ckpt.keep_last())), steps.end());
  for (const int64_t step : Best(steps, scores, ckpt.keep_best())) kept.insert(step);
  for (const int64_t step : steps) {
    if (IsMultiple(step, ckpt.keep_interval())) kept.insert(step);
  }
  return kept;
}

// Each must have arrived, whichever rank wrote it, and on whatever machine.
absl::StatusOr<FileBlockSums> FindFiles(const fs::path& folder, const v1::CheckpointSaved& saved) {
  FileBlockSums files;
  for (const auto& [file, blocks] : saved.blocks()) {
    if (Folder::Local(folder)->Size(file).value_or(-1) != blocks.bytes())
      return absl::DataLossError(absl::StrCat((folder / file).string(), " has not arrived whole"));
    files[file] = {blocks.bytes(), {blocks.crc32c().begin(), blocks.crc32c().end()}};
  }
  return files;
}

}  // namespace

Checkpointer::Checkpointer(const v1::RunSpec& spec, const RunInputs& inputs, const Scores& scores,
                           int64_t first_step, bool recovers)
    : spec_(spec),
      inputs_(inputs),
      scores_(scores),
      folder_(CheckpointsOf(spec)),
      last_begun_(first_step),
      most_seconds_between_(recovers ? kSecondsAfterFault : kMostSecondsBetween) {
  for (const auto& [step, checkpoint] : ListCheckpoints(folder_)) {
    committed_.insert(step);
    last_begun_ = std::max(last_begun_, step);
    if (IsMultiple(step, LoadSpec(checkpoint.spec()).value_or(spec).ckpt().keep_interval()))
      pinned_.insert(step);
  }
  // Later ones will lack the optimizer's state, so a recovery needs this one.
  if (spec.ckpt().weights_only() && committed_.contains(first_step)) pinned_.insert(first_step);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".step_") && name.ends_with(".partial")) fs::remove_all(entry, ignored);
  }
}

bool Checkpointer::IsDue(int64_t step, bool is_last) const {
  const v1::CheckpointSpec& ckpt = spec_.ckpt();
  if (!ckpt.enabled() || step <= last_begun_) return false;
  if (is_last || since_last_.seconds() >= most_seconds_between_ ||
      IsMultiple(step, ckpt.interval()) || IsMultiple(step, ckpt.keep_interval())) {
    return true;
  }
  if (!scores_.contains(step)) return false;
  std::set<int64_t> steps = committed_;
  for (const Pending& pending : pending_) steps.insert(pending.step);
  steps.insert(step);
  return std::ranges::count(Best(steps, scores_, ckpt.keep_best()), step) > 0;
}

absl::StatusOr<v1::SaveCheckpoint> Checkpointer::Begin(int64_t step,
                                                       std::optional<RunPosition> position,
                                                       int64_t trainer_epoch) {
  since_last_.Lap();
  most_seconds_between_ = std::min(2 * most_seconds_between_, kMostSecondsBetween);
  // A trainer that was given up for lost may yet wake, and write to the folder that it was given.
  const fs::path partial =
      PartialPath(absl::StrCat(CheckpointPath(folder_, step).string(), ".", trainer_epoch));
  HONE_RETURN_IF_ERROR(MakeFolders(partial));
  last_begun_ = step;
  pending_.push_back({step, position, partial});
  v1::SaveCheckpoint command;
  command.set_shared_folder(partial.string());
  return command;
}

absl::Status Checkpointer::Complete(const CheckpointFolder& folder,
                                    const v1::CheckpointSaved& saved,
                                    const RunPosition& position) const {
  if (saved.has_error()) return absl::InternalError(saved.error());
  if (saved.version().step() != position.step)
    return absl::InternalError("the trainer saved another step");
  HONE_ASSIGN_OR_RETURN(FileBlockSums blocks, FindFiles(folder.root(), saved));
  for (const fs::path& model : {folder.weights(), folder.merged()}) {
    if (std::error_code error; inputs_.tokenizer && fs::exists(model, error))
      HONE_RETURN_IF_ERROR(inputs_.tokenizer->Save(model));
  }
  HONE_RETURN_IF_ERROR(WriteFileAtomically(folder.spec(), SpecToYaml(spec_)));
  HONE_RETURN_IF_ERROR(folder.WriteManifest({position,
                                             inputs_.fingerprints,
                                             {saved.checksums().begin(), saved.checksums().end()},
                                             std::move(blocks)}));
  return RenameDurably(folder.root(), CheckpointPath(folder_, position.step));
}

absl::Status Checkpointer::Commit(const v1::CheckpointSaved& saved, const RunPosition& latest) {
  const Pending pending = pending_.front();
  pending_.pop_front();
  const CheckpointFolder partial(pending.partial);
  const absl::Status status = Complete(partial, saved, pending.position.value_or(latest));
  if (!status.ok()) {
    std::error_code ignored;
    fs::remove_all(partial.root(), ignored);
    return status;
  }
  committed_.insert(pending.step);
  Prune();
  return absl::OkStatus();
}

// The run's start stands in for the checkpoints that it does not have yet.
int64_t Checkpointer::OldestFallback() const {
  const v1::CheckpointSpec& ckpt = spec_.ckpt();
  if (ckpt.weights_only() || std::ssize(committed_) < std::max(1, ckpt.keep_last())) return 0;
  return *committed_.begin();
}

void Checkpointer::Prune() {
  std::set<int64_t> kept = StepsToKeep(committed_, scores_, spec_.ckpt());
  kept.insert(pinned_.begin(), pinned_.end());
  for (const int64_t step : std::exchange(committed_, kept)) {
    // It goes out of sight first, so that a crash leaves no half of one.
    const fs::path path = CheckpointPath(folder_, step);
    std::error_code ignored;
    if (!kept.contains(step) && RenameDurably(path, PartialPath(path)).ok())
      fs::remove_all(PartialPath(path), ignored);
  }
}

void Checkpointer::Abandon() {
  std::error_code ignored;
  for (const Pending& pending : std::exchange(pending_, {}))
    fs::remove_all(pending.partial, ignored);
}

}  // namespace hone
