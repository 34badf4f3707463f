// What a data set may hold. docs/files.md states these, and common/base/json.h has JSON's own.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/status.h"

namespace hone {

inline constexpr int64_t kMaxRowBytes = 16 << 20;
inline constexpr int kMaxColumns = 2'000;
inline constexpr int kMaxBlankRows = 1 << 20;  // as many as a sheet has
inline constexpr int kMaxCardBytes = 4 << 20;
inline constexpr int kMaxFiles = 100'000;
// What Arrow's decoders may hold at once: a Parquet page, or a record batch.
inline constexpr int64_t kMaxDecoderBytes = int64_t{2} << 30;

// Past the free amounts, files may unpack to kMaxUnpackRatio times their size, and to a row a byte.
inline constexpr int64_t kFreeUnpackedBytes = int64_t{2} << 30;
inline constexpr int64_t kFreeRows = 4'000'000;
inline constexpr int kMaxUnpackRatio = 200;
// Compressed text that is little but one byte over and over is refused sooner, as it is read.
inline constexpr int64_t kFreeTextBytes = 128 << 20;
inline constexpr int kMaxTextRatio = 500;

inline absl::Status RowTooLong() {
  return BadInput("the row is longer than the limit of ", kMaxRowBytes >> 20, " MiB");
}

inline absl::Status TooManyColumns() {
  return BadInput("the table has more than the limit of ", kMaxColumns, " columns");
}

inline absl::Status TooManyFiles() {
  return BadInput("it has more than the limit of ", kMaxFiles, " files");
}

inline absl::Status CheckUnpacking(int64_t packed_bytes, int64_t unpacked_bytes, int64_t rows) {
  if (unpacked_bytes > std::max(kFreeUnpackedBytes, kMaxUnpackRatio * packed_bytes)) {
    return BadInput("the data unpacks to more than the limit of ", kFreeUnpackedBytes >> 30,
                    " GiB and ", kMaxUnpackRatio, " times its size; save it as plain JSON Lines");
  }
  if (rows > std::max(kFreeRows, packed_bytes)) {
    return BadInput("the data unpacks to more than the limit of ", kFreeRows,
                    " rows and a row for each byte; save it as plain JSON Lines");
  }
  return absl::OkStatus();
}

}  // namespace hone
