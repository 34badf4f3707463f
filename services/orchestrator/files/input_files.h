// Which files a worker needs of a folder that its spec names, and that may hold much else.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// By their paths in it. Each exists.
absl::StatusOr<std::set<std::string>> InputFiles(const v1::LoadRun& load,
                                                 const std::string& folder);

}  // namespace hone
