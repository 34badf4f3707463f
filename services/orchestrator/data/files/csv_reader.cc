#include "services/orchestrator/data/files/csv_reader.h"

#include <simdjson.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/csv_header.h"
#include "services/orchestrator/data/files/csv_record.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {
namespace {

constexpr size_t kHeadBytes = 256 << 10;

bool IsBlank(std::string_view cell) { return absl::StripLeadingAsciiWhitespace(cell).empty(); }

// Whether one record of a TSV file is also several whole rows, if its quotes are plain characters.
bool ReadsAsSeveralRows(std::string_view record, ptrdiff_t columns) {
  record.remove_suffix(record.ends_with('\n') ? 1 : 0);
  if (columns < 2 || record.find('\n') == std::string_view::npos) return false;
  int rows = 0;
  for (const std::string_view line : absl::StrSplit(record, '\n', absl::SkipWhitespace())) {
    if (std::ranges::count(line, '\t') + 1 != columns) return false;
    ++rows;
  }
  return rows > 1;
}

class CsvReader : public RowReader {
 public:
  CsvReader(TextStream text, CsvHeader header)
      : text_(std::move(text)), header_(std::move(header)), last_bytes_(header_.end) {}

  absl::StatusOr<std::optional<RowText>> Next() override {
    for (;; ++spare_rows_) {
      if (spare_rows_ > kMaxBlankRows) {
        return BadInput("the table has more than the limit of ", kMaxBlankRows, " blank rows");
      }
      SkipLastRecord();
      if (text_.window().empty()) HONE_RETURN_IF_ERROR(Grow());
      if (text_.window().empty()) return std::nullopt;
      HONE_ASSIGN_OR_RETURN(const CsvRecord record, NextRecord());
      last_bytes_ = record.bytes;
      if (std::ranges::all_of(record.cells, IsBlank) || RepeatsHeader(record.cells)) continue;
      --spare_rows_;  // so that a blank line after each row is no fault
      HONE_RETURN_IF_ERROR(WriteRow(record.cells));
      return RowText{json_.view().value()};
    }
  }

  int64_t line() const override { return text_.line() + lone_returns_; }

 private:
  absl::Status Grow() {
    HONE_ASSIGN_OR_RETURN(more_, text_.Grow());
    return absl::OkStatus();
  }

  void SkipLastRecord() {
    if (text_.window().substr(0, last_bytes_).ends_with('\r')) ++lone_returns_;
    text_.Skip(last_bytes_);
  }

  absl::StatusOr<CsvRecord> Split(bool quoting) {
    while (true) {
      HONE_ASSIGN_OR_RETURN(CsvRecord record,
                            SplitRecord(text_.window(), !more_, header_.separator, quoting));
      if (record.bytes > 0 || !more_ || std::ssize(text_.window()) > kMaxRowBytes) return record;
      HONE_RETURN_IF_ERROR(Grow());
    }
  }

  absl::StatusOr<CsvRecord> NextRecord() {
    HONE_ASSIGN_OR_RETURN(CsvRecord record, Split(/*quoting=*/true));
    if (header_.separator == '\t' && (record.bytes == 0 || record.stray_text)) {
      // Many programs write TSV with no quoting, so that a quote is a character like any other.
      HONE_ASSIGN_OR_RETURN(record, Split(/*quoting=*/false));
    }
    if (record.bytes == 0 && more_) {
      return BadInput(RowTooLong().message(), ", or a quote in it is not closed");
    }
    if (record.bytes == 0) return BadInput("a quote in this row is never closed");
    if (record.stray_text) {
      return BadInput("text follows a cell's closing quote; look for a missing quote, and write ",
                      "a quote inside a quoted cell as \"\"");
    }
    if (header_.separator == '\t' &&
        ReadsAsSeveralRows(text_.window().substr(0, record.bytes), std::ssize(header_.names))) {
      return BadInput("a quote at the start of a cell joins lines that each look like a whole ",
                      "row; if they are rows, put that cell in quotes and write its own quote as ",
                      "\"\", and if they are one cell, save the file as CSV or JSON Lines");
    }
    return record;
  }

  // As where files were joined with cat.
  bool RepeatsHeader(const std::vector<std::string_view>& cells) const {
    const auto trimmed = [](std::string_view cell) {
      return absl::StripAsciiWhitespace(absl::StripPrefix(cell, kByteOrderMark));
    };
    return cells.size() > 1 && std::ranges::equal(cells, header_.names, {}, trimmed);
  }

  absl::Status WriteRow(const std::vector<std::string_view>& cells) {
    const std::vector<std::string>& names = header_.names;
    json_.clear();
    json_.start_object();
    for (size_t i = 0; i < std::max(names.size(), cells.size()); ++i) {
      std::string_view cell = i < cells.size() ? cells[i] : "";
      if (header_.spaced && i > 0 && absl::ConsumePrefix(&cell, " ") && cell.starts_with('"')) {
        return BadInput("a space comes before the quote of ", Quoted(cell), "; remove the spaces ",
                        "after the separators, in the header too");
      }
      if (i >= names.size() && !IsBlank(cell)) {
        return BadInput("the row has more cells than the header's ", names.size(), ", from ",
                        Quoted(cell), " on; put a cell that holds ",
                        Quoted(std::string(1, header_.separator)), " in double quotes");
      }
      if (i >= names.size() || names[i].empty()) continue;
      if (json_.size() > 1) json_.append_comma();
      json_.escape_and_append_with_quotes(std::string_view(names[i]));
      json_.append_colon();
      i < cells.size() ? json_.escape_and_append_with_quotes(cell) : json_.append_null();
    }
    json_.end_object();
    return absl::OkStatus();
  }

  TextStream text_;
  CsvHeader header_;
  size_t last_bytes_;
  bool more_ = true;
  int64_t lone_returns_ = 0;  // lines that end as old Macs end them
  int64_t spare_rows_ = 0;
  simdjson::builder::string_builder json_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> ReadCsv(TextStream text, char usual_separator,
                                                   const v1::DataSpec& spec) {
  HONE_RETURN_IF_ERROR(text.GrowTo(kHeadBytes));
  if (text.window().starts_with(kByteOrderMark)) text.Skip(kByteOrderMark.size());
  HONE_ASSIGN_OR_RETURN(CsvHeader header,
                        FindHeader(text.window().substr(0, kHeadBytes), usual_separator, spec));
  if (header.end == kHeadBytes) {
    return BadInput("the header is longer than the limit of ", kHeadBytes >> 10, " KiB");
  }
  return std::make_unique<CsvReader>(std::move(text), std::move(header));
}

}  // namespace hone
