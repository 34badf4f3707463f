// Finds the files of a data set: one file, a folder's, or those of a dataset on a hub.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct DataShard {
  std::string name;  // for messages; its extension is the file's
  // Downloads the file if it must.
  std::function<absl::StatusOr<std::filesystem::path>()> fetch;
};

// In the order of their rows. `key` is "data" or "eval.data", for errors.
absl::StatusOr<std::vector<DataShard>> FindShards(const v1::DataSpec& spec, const std::string& key);

}  // namespace hone
