#include "services/orchestrator/data/files/json_lines_reader.h"

#include "absl/strings/ascii.h"
#include "common/base/status.h"

namespace hone {
namespace {

class JsonLinesReader : public RowReader {
 public:
  explicit JsonLinesReader(TextStream text) : text_(std::move(text)) {}

  absl::StatusOr<std::optional<RowText>> Next() override {
    text_.Skip(std::exchange(last_bytes_, 0));
    HONE_RETURN_IF_ERROR(text_.SkipBlanks());
    if (text_.window().empty()) return std::nullopt;
    size_t end = text_.window().find('\n');
    for (bool more = true; more && end == std::string_view::npos; end = text_.window().find('\n')) {
      HONE_ASSIGN_OR_RETURN(more, text_.Grow());
    }
    const std::string_view json = absl::StripTrailingAsciiWhitespace(text_.window().substr(0, end));
    last_bytes_ = json.size();
    return RowText{json, text_.offset()};
  }

  int64_t line() const override { return text_.line(); }

 private:
  TextStream text_;
  size_t last_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> ReadLines(TextStream text) {
  return std::make_unique<JsonLinesReader>(std::move(text));
}

}  // namespace hone
