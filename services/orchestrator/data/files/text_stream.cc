#include "services/orchestrator/data/files/text_stream.h"

#include <arrow/io/interfaces.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "services/orchestrator/data/files/arrow_status.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {

TextStream::TextStream(std::shared_ptr<arrow::io::InputStream> input,
                       std::shared_ptr<arrow::io::InputStream> packed)
    : input_(std::move(input)), packed_(std::move(packed)) {}

absl::StatusOr<bool> TextStream::Grow() {
  const int64_t kept = std::ssize(window());
  if (kept > kMaxRowBytes) return RowTooLong();
  if (packed_ && skipped_ > std::max(kFreeTextBytes, kMaxTextRatio * packed_->Tell().ValueOr(0))) {
    return BadInput("the text unpacks to more than the limit of ", kFreeTextBytes >> 20,
                    " MiB and ", kMaxTextRatio, " times its size; unpack the file first");
  }
  buffer_.erase(0, std::exchange(start_, 0));
  // Doubling keeps a reader that looks at the whole window again each time linear.
  const int64_t wanted = std::min(std::max<int64_t>(kept, 64 << 10), kMaxRowBytes + 1 - kept);
  buffer_.resize(kept + wanted);
  const absl::StatusOr<int64_t> got = FromArrow(input_->Read(wanted, buffer_.data() + kept));
  buffer_.resize(kept + got.value_or(0));
  HONE_RETURN_IF_ERROR(got.status());
  return *got > 0;
}

absl::Status TextStream::GrowTo(size_t bytes) {
  for (bool more = true; more && window().size() < bytes;) {
    HONE_ASSIGN_OR_RETURN(more, Grow());
  }
  return absl::OkStatus();
}

void TextStream::Skip(size_t bytes) {
  const std::string_view text = window().substr(0, bytes);
  for (size_t at = 0; (at = text.find('\n', at)) != std::string_view::npos; ++at) ++line_;
  start_ += text.size();
  skipped_ += std::ssize(text);
}

absl::Status TextStream::SkipBlanks() {
  for (int64_t skipped = 0; skipped <= kMaxRowBytes;) {
    HONE_RETURN_IF_ERROR(GrowTo(kByteOrderMark.size()));
    // A mark may start any line, since files get joined with cat.
    const std::string_view rest =
        absl::StripLeadingAsciiWhitespace(absl::StripPrefix(window(), kByteOrderMark));
    const int64_t blanks = std::ssize(window()) - std::ssize(rest);
    if (blanks == 0) return absl::OkStatus();
    Skip(blanks);
    skipped += blanks;
  }
  return BadInput("the blank space is longer than the limit of ", kMaxRowBytes >> 20, " MiB");
}

}  // namespace hone
