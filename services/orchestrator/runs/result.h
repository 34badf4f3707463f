// Has a run's result written out of sight, and then puts it in place.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "common/text/tokenizer.h"
#include "hone/v1/workers.pb.h"

namespace hone {

absl::StatusOr<v1::ExportResult> BeginResult(const v1::RunSpec& spec, int64_t trainer_epoch);

// Adds the tokenizer, if there is one, and replaces any earlier result. Returns its folder.
absl::StatusOr<std::filesystem::path> CommitResult(const v1::RunSpec& spec, int64_t trainer_epoch,
                                                   const Tokenizer* tokenizer);

}  // namespace hone
