#include "services/orchestrator/data/files/csv_record.h"

#include <arrow/csv/parser.h>

#include "absl/strings/strip.h"
#include "services/orchestrator/data/files/arrow_status.h"

namespace hone {
namespace {

size_t CountQuotes(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find('"', at)) != std::string_view::npos; ++at) ++count;
  return count;
}

// Arrow joins what follows a closing quote to the cell, which would hide a missing quote. It shows
// when the cells, quoted again, do not fill the text.
absl::Status ReadCells(std::string_view text, CsvRecord& record) {
  text = absl::StripSuffix(absl::StripSuffix(text, "\n"), "\r");
  size_t next = 0;
  const auto add = [&](const uint8_t* data, uint32_t size, bool quoted) {
    const std::string_view cell =
        record.cells.emplace_back(reinterpret_cast<const char*>(data), size);
    next += size + (quoted ? 2 + CountQuotes(cell) : 0) + 1;
    record.stray_text |= quoted && (next - 2 >= text.size() || text[next - 2] != '"');
    return arrow::Status::OK();
  };
  HONE_RETURN_IF_ERROR(FromArrow(record.storage->VisitLastRow(add)));
  record.stray_text |= next != text.size() + 1;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CsvRecord> SplitRecord(std::string_view text, bool last, char separator,
                                      bool quoting) {
  const arrow::csv::ParseOptions options{.delimiter = separator,
                                         .quoting = quoting,
                                         .newlines_in_values = true,
                                         .ignore_empty_lines = false};
  // One record at a time gives each its line, and lets their numbers of cells differ. The parser
  // allocates for all that it is shown, so it is first shown little.
  for (size_t shown = 8 << 10;; shown *= 8) {
    const bool all = shown >= text.size();
    CsvRecord record{.storage = std::make_shared<arrow::csv::BlockParser>(
                         options, /*num_cols=*/-1, /*first_row=*/-1, /*max_num_rows=*/1)};
    const std::string ended = all && last ? absl::StrCat(text, "\n") : "";
    const std::string_view view = ended.empty() ? text.substr(0, shown) : ended;
    uint32_t bytes = 0;
    const arrow::Status status = record.storage->Parse(view, &bytes);
    if (!status.IsInvalid()) HONE_RETURN_IF_ERROR(FromArrow(status));  // Invalid: no whole record
    const bool may_go_on = bytes == view.size() && view.ends_with('\r');
    if (status.ok() && bytes > 0 && !may_go_on) {
      record.bytes = std::min<size_t>(bytes, text.size());
      HONE_RETURN_IF_ERROR(ReadCells(view.substr(0, bytes), record));
      return record;
    }
    if (all) return CsvRecord{};
  }
}

}  // namespace hone
