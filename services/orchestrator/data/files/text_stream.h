// A window that moves through the text of a file, and counts its lines.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace arrow::io {
class InputStream;
}

namespace hone {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

class TextStream {
 public:
  // `packed`: the file, if `input` unpacks it.
  TextStream(std::shared_ptr<arrow::io::InputStream> input,
             std::shared_ptr<arrow::io::InputStream> packed);

  // What has been read and not yet skipped. Good until the window next grows.
  std::string_view window() const { return std::string_view(buffer_).substr(start_); }
  // False at the end of the file. An error once the window is longer than a row may be.
  absl::StatusOr<bool> Grow();
  // Until the window has `bytes`, or the file ends.
  absl::Status GrowTo(size_t bytes);
  void Skip(size_t bytes);
  // Skips white space and byte order marks. The window is then empty only at the end of the file.
  absl::Status SkipBlanks();

  // Of the window's first byte.
  int64_t line() const { return line_; }
  std::optional<int64_t> offset() const { return packed_ ? std::nullopt : std::optional(skipped_); }

 private:
  std::shared_ptr<arrow::io::InputStream> input_;
  std::shared_ptr<arrow::io::InputStream> packed_;
  std::string buffer_;
  size_t start_ = 0;
  int64_t line_ = 1;
  int64_t skipped_ = 0;
};

}  // namespace hone
