// Arrow's errors as hone's.
#pragma once

#include <arrow/result.h>
#include <arrow/status.h>

#include <utility>

#include "absl/status/statusor.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {

inline absl::Status FromArrow(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsOutOfMemory()) {
    return BadInput("a page or batch of the file unpacks to more than the limit of ",
                    kMaxDecoderBytes >> 30, " GiB; save it in smaller batches");
  }
  return BadInput("cannot read the file, which may be damaged or cut short (",
                  Printable(status.message().substr(0, 300)), ")");
}

template <typename T>
absl::StatusOr<T> FromArrow(arrow::Result<T> result) {
  if (!result.ok()) return FromArrow(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace hone
