// Reads CSV and TSV. Every cell is text, as it was typed.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/files/row_reader.h"
#include "services/orchestrator/data/files/text_stream.h"

namespace hone {

absl::StatusOr<std::unique_ptr<RowReader>> ReadCsv(TextStream text, char usual_separator,
                                                   const v1::DataSpec& spec);

}  // namespace hone
