// Writes a row of Arrow's columns as the JSON that it would have been in a text file.
#pragma once

#include <arrow/type_fwd.h>
#include <simdjson.h>

#include <cstdint>

#include "absl/status/status.h"

namespace hone {

// The batch must have been validated in full. Bytes that are not text become data URLs with
// `images`, and otherwise null.
absl::Status AppendRow(const arrow::RecordBatch& batch, int64_t row, bool images,
                       simdjson::builder::string_builder& json);

}  // namespace hone
