// Reads a JSON document a row at a time, however large it is.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/files/row_reader.h"
#include "services/orchestrator/data/files/text_stream.h"

namespace hone {

// An array of rows, an object that wraps one, or objects one after another (JSON Lines too).
// `text` stands at the opening bracket.
absl::StatusOr<std::unique_ptr<RowReader>> ReadJson(TextStream text, const v1::DataSpec& spec);

}  // namespace hone
