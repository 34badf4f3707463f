// The temporary folder of a pool's Python package and sockets.
#pragma once

#include <memory>
#include <string>

#include "common/base/temporary_folder.h"

namespace hone {

// `python FOLDER` starts a worker, which reads `manifest`.
absl::StatusOr<std::unique_ptr<TemporaryFolder>> MakePoolFolder(const std::string& manifest);

}  // namespace hone
