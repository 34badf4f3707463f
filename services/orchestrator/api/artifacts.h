// The finished files of a run folder. No link is followed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "hone/v1/runs.pb.h"

namespace hone {

// The first `count` whose paths sort after `after`. Their names are those paths.
std::vector<v1::Artifact> FindArtifacts(const std::filesystem::path& folder,
                                        const std::string& after, int64_t count);

// Sends it in pieces, from `offset` to where it ended when it was opened. `etag` may be empty.
absl::Status ReadArtifact(const std::filesystem::path& folder, std::string_view path,
                          int64_t offset, const std::string& etag,
                          absl::FunctionRef<absl::Status(std::string)> send);

}  // namespace hone
