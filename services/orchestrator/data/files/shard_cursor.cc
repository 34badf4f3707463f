#include "services/orchestrator/data/files/shard_cursor.h"

#include "common/base/status.h"
#include "services/orchestrator/data/files/data_limits.h"
#include "services/orchestrator/data/files/formats.h"

namespace hone {
namespace {

// A process often may open only 1,024 files, so the rows of later shards are copied.
constexpr size_t kMaxFilesHeldOpen = 128;

}  // namespace

ShardCursor::ShardCursor(const v1::DataSpec& spec, std::vector<DataShard> shards, RowIndex& index)
    : spec_(spec),
      shards_(std::move(shards)),
      index_(index),
      max_rows_(spec.has_max_samples() ? spec.max_samples() : INT64_MAX) {}

bool ShardCursor::done() const {
  return failed_ || index_.size() >= max_rows_ || (!reader_ && opened_ == shards_.size());
}

void ShardCursor::Fill(RowBlock& block, size_t bytes) {
  block.first_row = index_.size();
  block.spill_offset = spill_bytes_;
  block.text.reserve(bytes * 2);
  if (!reader_) block.error = OpenShard(block);
  while (block.error.ok() && reader_ && !done() && block.text.size() < bytes) {
    if (const absl::Status status = AddRow(block); !status.ok()) {
      block.error = WithContext(status, index_.WhereNext(reader_->line()));
    }
  }
  failed_ = !block.error.ok();
}

absl::Status ShardCursor::OpenShard(RowBlock& block) {
  block.shard = opened_++;
  const DataShard& shard = shards_.at(block.shard);
  HONE_ASSIGN_OR_RETURN(const std::filesystem::path path, shard.fetch());
  const auto open = [&]() -> absl::Status {
    HONE_ASSIGN_OR_RETURN(file_, OpenFile::ForReading(path));
    HONE_ASSIGN_OR_RETURN(reader_, OpenReader(*file_, shard.name, spec_));
    return absl::OkStatus();
  };
  HONE_RETURN_IF_ERROR(WithContext(open(), shard.name));
  index_.StartFile(shard.name);
  file_bytes_ += file_->size();
  block.source = file_;
  return absl::OkStatus();
}

absl::Status ShardCursor::AddRow(RowBlock& block) {
  HONE_ASSIGN_OR_RETURN(const std::optional<RowText> row, reader_->Next());
  if (!row) {
    reader_.reset();
    return absl::OkStatus();
  }
  if (std::ssize(row->json) > kMaxRowBytes) return RowTooLong();
  HONE_RETURN_IF_ERROR(CheckUnpacking(file_bytes_, spill_bytes_, index_.size() + 1));
  if (row->offset && opened_ <= kMaxFilesHeldOpen) {
    index_.Add(row->json, reader_->line(), file_, *row->offset);
  } else {
    if (!spill_) {
      HONE_ASSIGN_OR_RETURN(spill_, OpenFile::Temporary());
    }
    index_.Add(row->json, reader_->line(), spill_, spill_bytes_);
    spill_bytes_ += std::ssize(row->json);
    block.spill = spill_;
  }
  block.text += row->json;
  block.row_ends.push_back(block.text.size());
  return absl::OkStatus();
}

}  // namespace hone
