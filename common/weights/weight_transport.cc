#include "common/weights/weight_transport.h"

#include "absl/strings/str_cat.h"

namespace hone {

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

}  // namespace hone
