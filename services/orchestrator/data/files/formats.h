// Tells a file's format from its first bytes and its name.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/files/open_file.h"
#include "services/orchestrator/data/files/row_reader.h"

namespace hone {

// `spec` names columns, which help to find a header. Errors do not name the file.
absl::StatusOr<std::unique_ptr<RowReader>> OpenReader(const OpenFile& file, std::string_view name,
                                                      const v1::DataSpec& spec);

}  // namespace hone
