// What takes a server from the weights that it holds to newer ones: deltas, or a snapshot.
#pragma once

#include <optional>
#include <vector>

#include "common/weights/transfer/weight_image.h"

namespace hone {

namespace v1 {
class WeightManifest;
}

struct WeightDelta {
  int64_t base_step = 0;
  std::vector<int64_t> code_bytes;  // of each bucket
  Tensor codes;                     // one after another, on the host
};

// Codes a new version's changes part by part, and gives up as soon as they look too many.
class DeltaCoder {
 public:
  DeltaCoder(int64_t base_step, int64_t snapshot_bytes)
      : delta_(WeightDelta{base_step}), slack_(snapshot_bytes / 50) {}

  // `before` is on the host.
  void Add(const Tensor& before, const Tensor& after);
  std::optional<WeightDelta> Finish() &&;

 private:
  std::optional<WeightDelta> delta_;
  const int64_t slack_;  // for first tensors that change more than the rest
  std::vector<Tensor> codes_;
  int64_t seen_bytes_ = 0;
  int64_t coded_bytes_ = 0;
};

struct WeightUpdate {
  // Its buffers are to be filled. `most_delta_bytes` bounds what a damaged manifest can ask for.
  static absl::StatusOr<WeightUpdate> For(const v1::WeightManifest& manifest, at::Device device,
                                          int64_t most_delta_bytes);

  v1::WeightManifest Manifest() const;
  // What follows the manifest, in order.
  std::vector<Tensor> Buffers() const;
  int64_t bytes() const;

  // Skips the deltas that `held` has had, and checks the result's hash. `held` is empty after an
  // error.
  absl::Status ApplyTo(WeightImage& held) const;

  v1::WeightVersion version;
  std::optional<uint64_t> hash;
  WeightImage snapshot;             // if it is empty,
  std::vector<WeightDelta> deltas;  // these lead to `version`
};

}  // namespace hone
