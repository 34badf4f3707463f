// Reads Parquet, and Arrow's own file and stream formats.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "services/orchestrator/data/files/row_reader.h"

namespace arrow {
class MemoryPool;
namespace io {
class RandomAccessFile;
}
}  // namespace arrow

namespace hone {

enum class ArrowFormat { kParquet, kFile, kStream };

// Refuses to hold more than kMaxDecoderBytes.
arrow::MemoryPool* DecoderMemory();

absl::StatusOr<std::unique_ptr<RowReader>> ReadArrow(
    const std::shared_ptr<arrow::io::RandomAccessFile>& file, ArrowFormat format, bool images);

}  // namespace hone
