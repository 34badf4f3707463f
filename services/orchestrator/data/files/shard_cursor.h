// Goes once through the shards of a data set, indexing their rows and handing them out in blocks.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/files/open_file.h"
#include "services/orchestrator/data/files/row_index.h"
#include "services/orchestrator/data/files/row_reader.h"
#include "services/orchestrator/data/files/shards.h"

namespace hone {

// Some rows of one shard. Its taker has the slow work to do, while others take the next blocks.
struct RowBlock {
  int64_t first_row = 0;
  std::string text;
  std::vector<size_t> row_ends;  // in `text`

  std::shared_ptr<OpenFile> spill;  // if set, `text` is to be written there
  int64_t spill_offset = 0;
  std::shared_ptr<OpenFile> source;  // set in a shard's first block, to be hashed
  size_t shard = 0;

  absl::Status error;  // met after these rows; it says where
};

// For one thread at a time.
class ShardCursor {
 public:
  ShardCursor(const v1::DataSpec& spec, std::vector<DataShard> shards, RowIndex& index);

  // After an error too. A shard past `max_samples` is never fetched.
  bool done() const;
  // Stops at the first row that takes the block to `bytes`.
  void Fill(RowBlock& block, size_t bytes);

 private:
  absl::Status OpenShard(RowBlock& block);
  absl::Status AddRow(RowBlock& block);

  const v1::DataSpec& spec_;
  std::vector<DataShard> shards_;
  RowIndex& index_;
  int64_t max_rows_;
  size_t opened_ = 0;
  bool failed_ = false;
  std::shared_ptr<OpenFile> file_;
  std::unique_ptr<RowReader> reader_;  // null between shards
  std::shared_ptr<OpenFile> spill_;
  int64_t file_bytes_ = 0;
  int64_t spill_bytes_ = 0;
};

}  // namespace hone
