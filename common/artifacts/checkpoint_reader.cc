#include "common/artifacts/checkpoint_reader.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {
namespace {

constexpr int64_t kBlocksAtOnce = 64;

}  // namespace

absl::StatusOr<CheckpointReader> CheckpointReader::Open(std::shared_ptr<const Folder> folder) {
  HONE_ASSIGN_OR_RETURN(CheckpointManifest manifest, ReadManifest(*folder));
  return CheckpointReader(std::move(folder), std::move(manifest));
}

std::vector<std::string> CheckpointReader::TensorFiles(std::string_view prefix) const {
  std::vector<std::string> files;
  for (const auto& [file, checksum] : manifest_.checksums) {
    if (file.starts_with(prefix) && file.ends_with(".safetensors")) files.push_back(file);
  }
  std::ranges::stable_sort(files, {}, [](const std::string& file) { return file.size(); });
  return files;
}

absl::StatusOr<int64_t> CheckpointReader::Size(const std::string& file) {
  // An earlier release kept only the sum of the whole file.
  if (!manifest_.blocks.contains(file)) {
    HONE_ASSIGN_OR_RETURN(BlockSums sums, SumFile(*folder_, file));
    if (sums.OfWholeFile() != manifest_.checksums.at(file)) return Damaged(file);
    manifest_.blocks[file] = std::move(sums);
  }
  return manifest_.blocks.at(file).bytes;
}

absl::Status CheckpointReader::Read(const std::string& file, int64_t offset, std::span<char> out) {
  HONE_ASSIGN_OR_RETURN(const int64_t size, Size(file));
  if (offset + std::ssize(out) > size) return Damaged(file);
  while (!out.empty()) {
    const int64_t block = offset / kBlockBytes;
    const int64_t within = offset % kBlockBytes;
    int64_t count = std::min(std::ssize(out) / kBlockBytes, kBlocksAtOnce) * kBlockBytes;
    if (within == 0 && count > 0) {
      HONE_RETURN_IF_ERROR(ReadBlocks(file, block, out.first(count)));
    } else {
      if (kept_place_ != std::pair(file, block)) {
        kept_place_ = {};
        kept_block_.resize(std::min(kBlockBytes, size - block * kBlockBytes));
        HONE_RETURN_IF_ERROR(ReadBlocks(file, block, kept_block_));
        kept_place_ = {file, block};
      }
      count = static_cast<int64_t>(kept_block_.copy(out.data(), out.size(), within));
    }
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::ReadBlocks(const std::string& file, int64_t first,
                                          std::span<char> out) const {
  HONE_RETURN_IF_ERROR(folder_->Read(file, first * kBlockBytes, out));
  BlockSums found;
  found.Append({out.data(), out.size()});
  const std::span expected = manifest_.blocks.at(file).crc32c;
  if (std::ranges::equal(found.crc32c, expected.subspan(first, found.crc32c.size())))
    return absl::OkStatus();
  return Damaged(file);
}

absl::Status CheckpointReader::Damaged(const std::string& file) const {
  return absl::DataLossError((path() / file).string() + " is damaged");
}

}  // namespace hone
