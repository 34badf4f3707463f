// The files that hold a checkpoint's weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kShardIndexFile[] = "model.safetensors.index.json";

inline constexpr char kPickleAdvice[] =
    "its weights are pickle files, which hone never loads because they can run code; "
    "save the model again with transformers to get safetensors";

// Each shard's file name, with the tensors that the index places in it. No name leaves the folder.
using Shards = std::map<std::string, std::vector<std::string>>;
absl::StatusOr<Shards> ReadShardIndex(const std::filesystem::path& folder);

}  // namespace hone
