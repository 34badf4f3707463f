// What tells that a checkpoint's files, or only parts of them, are as they were written.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/artifacts/folder.h"

namespace hone {

inline constexpr int64_t kBlockBytes = 1 << 20;

// The CRC-32C of each block of a file. Only the last may be short.
struct BlockSums {
  void Append(std::string_view data);
  uint32_t OfWholeFile() const;
  bool operator==(const BlockSums&) const = default;

  int64_t bytes = 0;
  std::vector<uint32_t> crc32c;
};

// Both by the files' paths in a folder.
using Checksums = std::map<std::string, uint32_t>;
using FileBlockSums = std::map<std::string, BlockSums>;

absl::StatusOr<BlockSums> SumFile(const Folder& folder, const std::string& file);
absl::StatusOr<Checksums> ChecksumFiles(const std::filesystem::path& folder);

// Adds each file that is committed through it to `sums`, which must outlive it.
FileSink Summing(FileSink sink, FileBlockSums& sums);

}  // namespace hone
