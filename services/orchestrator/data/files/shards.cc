#include "services/orchestrator/data/files/shards.h"

#include "common/base/status.h"

namespace hone {

absl::StatusOr<std::vector<Shard>> FindShards(const v1::DataSpec& spec, const std::string& key) {
  if (std::error_code error; !std::filesystem::is_regular_file(spec.path(), error)) {
    return BadInput(key, ".path: ", spec.path(), ": ", error ? error.message() : "not a file");
  }
  return std::vector<Shard>{{spec.path(), [path = spec.path()] { return path; }}};
}

}  // namespace hone
