#include "services/orchestrator/data/files/row_index.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/base/status.h"

namespace hone {
namespace {

uint32_t Checksum(std::string_view text) { return static_cast<uint32_t>(absl::HashOf(text)); }

}  // namespace

void RowIndex::StartFile(std::string name) { files_.push_back({std::move(name), size()}); }

void RowIndex::Add(std::string_view text, int64_t line, const std::shared_ptr<OpenFile>& holder,
                   int64_t offset) {
  files_.back().holder = holder;
  rows_.push_back({line, offset, static_cast<uint32_t>(text.size()), Checksum(text)});
}

absl::StatusOr<std::string> RowIndex::Read(int64_t row) const {
  const Row& place = rows_.at(row);
  absl::StatusOr<std::string> text = FileOf(row).holder->Read(place.offset, place.bytes);
  if (text.ok() && text->size() == place.bytes && Checksum(*text) == place.checksum) return text;
  const std::string_view why =
      text.ok() ? "the file changed during the run" : text.status().message();
  return absl::DataLossError(absl::StrCat(Where(row), ": ", why));
}

std::string RowIndex::Where(int64_t row) const {
  return FileOf(row).Where(row, rows_.at(row).line);
}

std::string RowIndex::WhereNext(int64_t line) const { return files_.back().Where(size(), line); }

std::string RowIndex::File::Where(int64_t row, int64_t line) const {
  if (line > 0) return absl::StrCat(name, ":", line);
  return absl::StrCat(name, ", row ", row - first_row + 1);
}

const RowIndex::File& RowIndex::FileOf(int64_t row) const {
  return *std::prev(std::ranges::upper_bound(files_, row, {}, &File::first_row));
}

}  // namespace hone
