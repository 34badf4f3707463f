// The trainer's latest published weights, which other threads send while it trains on.
#pragma once

#include <filesystem>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "common/weights/transfer/broadcast_group.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Thread-safe.
class WeightShelf {
 public:
  // Gives a part's bytes, on any device.
  using PartSource = absl::FunctionRef<Tensor(const PartLayout&)>;

  // It broadcasts only once it has a meeting point.
  explicit WeightShelf(const v1::RunSpec& spec);
  void SetMeetingPoint(const MeetingPoint& where);

  // Hashes and codes each part where it is, and keeps it in place of the last version's. Without a
  // meeting point it then writes the delta, or the snapshot if there is none.
  absl::StatusOr<v1::PublishedWeights> Publish(const v1::WeightVersion& version,
                                               std::shared_ptr<const WeightLayout> layout,
                                               PartSource source);

  // Both wait for a Publish that is under way.
  absl::StatusOr<LatestWeights> Latest() const;
  absl::StatusOr<v1::PublishedWeights> WriteLatest() const;

 private:
  const bool codes_deltas_;
  const size_t deltas_kept_;
  const int64_t shard_bytes_;
  const std::filesystem::path folder_;

  mutable std::mutex mutex_;
  std::optional<MeetingPoint> meeting_point_;
  LatestWeights latest_;
};

}  // namespace hone
