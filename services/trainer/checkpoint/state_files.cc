#include "services/trainer/checkpoint/state_files.h"

#include "common/artifacts/checkpoint.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/hub/peft_folder.h"
#include "common/weights/hugging_face.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

// Not its parents: the orchestrator removes a checkpoint that it has given up on.
absl::Status MakeSubfolder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directory(path, error);
  return error ? absl::ErrnoToStatus(error.value(), "cannot make " + path.string())
               : absl::OkStatus();
}

absl::Status Overwrite(const NamedTensors& tensors, const TensorSource& source) {
  for (const auto& [name, tensor] : tensors) {
    HONE_ASSIGN_OR_RETURN(const Tensor stored, source(name, tensor.sizes()));
    tensor.copy_(stored);
    NoteProgress();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteState(const TrainerState& state, const BaseModel& base, const v1::RunSpec& spec,
                        const std::filesystem::path& checkpoint) {
  const CheckpointFolder folder(checkpoint);
  const TrainedWeights weights = {base, spec, SourceOf(state.weights)};
  HONE_RETURN_IF_ERROR(MakeSubfolder(folder.weights()));
  HONE_RETURN_IF_ERROR(
      spec.ckpt().skip_gather_master_weights()
          ? WriteSafetensors(state.weights, folder.weights() / kBareWeights)
          : SaveTrained(weights, state.weights.begin()->second.scalar_type(), folder.weights()));
  if (spec.ckpt().weights().save_merged() && !spec.ckpt().skip_gather_master_weights()) {
    HONE_RETURN_IF_ERROR(MakeSubfolder(folder.merged()));
    HONE_RETURN_IF_ERROR(SaveMerged(weights, at::kFloat, folder.merged()));
  }
  return state.optimizer.empty() ? absl::OkStatus()
                                 : WriteSafetensors(state.optimizer, folder.optimizer());
}

absl::Status ReadState(const std::filesystem::path& checkpoint, const TrainerState& state) {
  const CheckpointFolder folder(checkpoint);
  HONE_ASSIGN_OR_RETURN(const TensorSource weights, OpenTrained(folder.weights()));
  HONE_RETURN_IF_ERROR(Overwrite(state.weights, weights));
  if (state.optimizer.empty()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(TensorIndex index, ReadSafetensorsHeader(folder.optimizer()));
  return Overwrite(state.optimizer, SafetensorsSource(std::move(index), folder.optimizer()));
}

}  // namespace hone
