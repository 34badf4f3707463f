#include "services/trainer/publish/weight_shelf.h"

#include <limits>

#include "common/artifacts/run_folder.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/weights/transfer/weight_files.h"
#include "common/weights/transfer/weight_hash.h"

namespace hone {
namespace {

constexpr int64_t kShardBytes = int64_t{2} << 30;

Tensor OnHost(const Tensor& part) {
  return part.is_cpu() ? part : at::empty(part.sizes(), HostBytesFor(part.device())).copy_(part);
}

// Together they stay under half a snapshot.
void KeepNewest(std::vector<WeightDelta>& deltas, size_t most, int64_t snapshot_bytes) {
  size_t kept = 0;
  for (int64_t bytes = 0; kept < std::min(most, deltas.size()); ++kept) {
    bytes += deltas[deltas.size() - 1 - kept].codes.numel();
    if (bytes > snapshot_bytes / 2) break;
  }
  deltas.erase(deltas.begin(), deltas.end() - static_cast<int64_t>(kept));
}

}  // namespace

WeightShelf::WeightShelf(const v1::RunSpec& spec)
    : codes_deltas_(spec.weight_broadcast().delta()),
      // As far as the trainer can get ahead of a server.
      deltas_kept_(int64_t{1} + spec.rollout().max_staleness() + spec.rollout().steps_per_batch()),
      shard_bytes_(spec.weight_broadcast().save_sharded() ? kShardBytes
                                                          : std::numeric_limits<int64_t>::max()),
      folder_(RunFolder(spec.output_dir()).broadcasts()) {}

void WeightShelf::SetMeetingPoint(const MeetingPoint& where) {
  const std::lock_guard lock(mutex_);
  meeting_point_ = where;
}

absl::StatusOr<v1::PublishedWeights> WeightShelf::Publish(
    const v1::WeightVersion& version, std::shared_ptr<const WeightLayout> layout,
    PartSource source) {
  const std::lock_guard lock(mutex_);
  LatestWeights last = std::exchange(latest_, {});
  WeightImage image = {.layout = std::move(layout), .version = version};
  std::optional<DeltaCoder> coder;
  if (codes_deltas_ && !last.image.empty()) {
    coder.emplace(last.image.version.step(), image.layout->bytes);
  }
  for (size_t i = 0; i < image.layout->parts.size(); ++i) {
    const Tensor part = source(image.layout->parts[i]);
    image.hash += HashPart(image.layout->parts[i], part);
    if (coder) coder->Add(last.image.parts[i], part);
    // Its memory takes the next part, unless it is still being sent.
    if (!last.image.empty()) last.image.parts[i].reset();
    image.parts.push_back(OnHost(part));
    NoteProgress();
  }
  const std::optional<WeightDelta> delta = coder ? std::move(*coder).Finish() : std::nullopt;

  if (!meeting_point_) {
    if (codes_deltas_) latest_.image = image;
    return delta ? WriteDelta(image, *delta, folder_) : WriteSnapshot(image, folder_, shard_bytes_);
  }
  v1::PublishedWeights weights = DescribeWeights(image);
  weights.mutable_meeting_point()->set_host(meeting_point_->host);
  weights.mutable_meeting_point()->set_port(meeting_point_->port);
  if (delta) {
    weights.set_update_bytes(delta->codes.numel());
    latest_.deltas = std::move(last.deltas);
    latest_.deltas.push_back(*delta);
    KeepNewest(latest_.deltas, deltas_kept_, image.layout->bytes);
  }
  latest_.image = std::move(image);
  return weights;
}

absl::StatusOr<LatestWeights> WeightShelf::Latest() const {
  const std::lock_guard lock(mutex_);
  if (latest_.image.empty()) return absl::FailedPreconditionError("it has kept no weights to send");
  return latest_;
}

absl::StatusOr<v1::PublishedWeights> WeightShelf::WriteLatest() const {
  HONE_ASSIGN_OR_RETURN(const LatestWeights latest, Latest());
  const InPhase phase(WorkPhase::kSyncing);
  return WriteSnapshot(latest.image, folder_, shard_bytes_);
}

}  // namespace hone
