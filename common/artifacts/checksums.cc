#include "common/artifacts/checksums.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

class SummingWriter final : public FileWriter {
 public:
  SummingWriter(std::unique_ptr<FileWriter> inner, std::string file, FileBlockSums& committed)
      : inner_(std::move(inner)), file_(std::move(file)), committed_(committed) {}

  absl::Status Append(std::string_view bytes) override {
    sums_.Append(bytes);
    return inner_->Append(bytes);
  }

  absl::Status Commit() override {
    HONE_RETURN_IF_ERROR(inner_->Commit());
    committed_[file_] = std::move(sums_);
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<FileWriter> inner_;
  const std::string file_;
  FileBlockSums& committed_;
  BlockSums sums_;
};

}  // namespace

void BlockSums::Append(std::string_view data) {
  while (!data.empty()) {
    if (bytes % kBlockBytes == 0) crc32c.push_back(0);
    const std::string_view part = data.substr(0, kBlockBytes - bytes % kBlockBytes);
    crc32c.back() = static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc32c.back()}, part));
    bytes += std::ssize(part);
    data.remove_prefix(part.size());
  }
}

uint32_t BlockSums::OfWholeFile() const {
  absl::crc32c_t whole{0};
  int64_t left = bytes;
  for (const uint32_t block : crc32c) {
    whole = absl::ConcatCrc32c(whole, absl::crc32c_t{block}, std::min(left, kBlockBytes));
    left -= kBlockBytes;
  }
  return static_cast<uint32_t>(whole);
}

absl::StatusOr<BlockSums> SumFile(const Folder& folder, const std::string& file) {
  BlockSums sums;
  HONE_RETURN_IF_ERROR(ReadPieces(folder, file, 4 * kBlockBytes, [&](std::string_view piece) {
    sums.Append(piece);
    return absl::OkStatus();
  }));
  return sums;
}

absl::StatusOr<Checksums> ChecksumFiles(const fs::path& folder) try {
  Checksums checksums;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const std::string file = entry.path().lexically_relative(folder);
    HONE_ASSIGN_OR_RETURN(const BlockSums sums, SumFile(*Folder::Local(folder), file));
    checksums[file] = sums.OfWholeFile();
  }
  return checksums;
} catch (const fs::filesystem_error& error) {
  return absl::DataLossError(error.what());
}

FileSink Summing(FileSink sink, FileBlockSums& sums) {
  return [sink = std::move(sink),
          &sums](const std::string& file) -> absl::StatusOr<std::unique_ptr<FileWriter>> {
    HONE_ASSIGN_OR_RETURN(auto inner, sink(file));
    return std::make_unique<SummingWriter>(std::move(inner), file, sums);
  };
}

}  // namespace hone
