// Picks the files of one subset and split from all that a dataset's folder has.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/files/file_names.h"

namespace hone {

// On this machine, or on a hub.
struct DataFolder {
  FileNames files;
  std::function<absl::StatusOr<std::filesystem::path>(const std::string& file)> fetch;
};

// At least one, in the order of their rows. `key` is "data" or "eval.data", for errors.
absl::StatusOr<FileNames> ChooseFiles(const DataFolder& folder, const v1::DataSpec& spec,
                                      const std::string& key);

}  // namespace hone
