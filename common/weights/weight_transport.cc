#include "common/weights/weight_transport.h"

#include "common/base/status.h"
#include "common/kernels/device_queue.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

// The tensors are views of a few flat buffers, which are quicker to copy whole.
NamedTensors Snapshot(const NamedTensors& tensors) {
  std::map<const void*, Tensor> copies;
  NamedTensors snapshot;
  for (const auto& [name, view] : tensors) {
    Tensor& copy = copies[view.storage().data()];
    if (!copy.defined()) {
      const auto size = static_cast<int64_t>(view.storage().nbytes() / view.element_size());
      copy = view.as_strided({size}, {1}, 0).clone();
    }
    snapshot[name] = copy.as_strided(view.sizes(), view.strides(), view.storage_offset());
  }
  // The rollout service reads it from another queue.
  QueuedWork(tensors.begin()->second.device()).Await();
  return snapshot;
}

// A snapshot is hone's own file, so a broken one is not the user's mistake.
absl::StatusOr<TensorSource> OpenSnapshot(const std::filesystem::path& file) {
  absl::StatusOr<TensorIndex> index = ReadSafetensorsHeader(file);
  if (!index.ok()) return absl::DataLossError(index.status().message());
  return [source = SafetensorsSource(*std::move(index), file)](const std::string& name,
                                                               at::IntArrayRef shape) {
    absl::StatusOr<Tensor> tensor = source(name, shape);
    if (!tensor.ok()) tensor = absl::DataLossError(tensor.status().message());
    return tensor;
  };
}

}  // namespace

void InProcessWeights::Put(int64_t step, NamedTensors tensors) {
  const std::lock_guard lock(mutex_);
  versions_[step] = std::move(tensors);
}

absl::StatusOr<NamedTensors> InProcessWeights::Take(int64_t step) {
  const std::lock_guard lock(mutex_);
  versions_.erase(versions_.begin(), versions_.lower_bound(step));
  auto version = versions_.extract(step);
  if (version.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("this process's trainer holds no weights of step ", step));
  }
  return std::move(version.mapped());
}

absl::StatusOr<v1::PublishedWeights> PublishWeights(const NamedTensors& tensors,
                                                    const v1::WeightVersion& version,
                                                    InProcessWeights* in_process,
                                                    const std::filesystem::path& folder) {
  v1::PublishedWeights published;
  *published.mutable_version() = version;
  if (in_process != nullptr) {
    in_process->Put(version.step(), Snapshot(tensors));
    published.set_in_process(true);
    return published;
  }
  // A trainer that has lost its lease must not write over its successor's. Nor does it make the
  // folder, which the orchestrator removes when the run ends.
  const std::filesystem::path file =
      folder / absl::StrCat("step_", version.step(), ".epoch_", version.epoch(), ".safetensors");
  HONE_RETURN_IF_ERROR(WriteSafetensors(tensors, file));
  published.set_snapshot_path(file.string());
  return published;
}

absl::StatusOr<TensorSource> OpenPublishedWeights(const v1::PublishedWeights& weights,
                                                  InProcessWeights* in_process) {
  if (weights.has_snapshot_path()) return OpenSnapshot(weights.snapshot_path());
  if (in_process == nullptr) {
    return absl::FailedPreconditionError(
        "the trainer keeps its weights in another process. Set weight_broadcast.type=filesystem.");
  }
  HONE_ASSIGN_OR_RETURN(NamedTensors tensors, in_process->Take(weights.version().step()));
  return SourceOf(std::move(tensors));
}

}  // namespace hone
