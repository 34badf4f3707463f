#include "services/orchestrator/data/json_lines.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr int64_t kMaxLineBytes = 16 << 20;

// Names the format of a file that is not JSON Lines, from its first line. Empty if it may be.
std::string_view OtherFormat(std::string_view line) {
  if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) return "UTF-16 text";
  if (line.starts_with("PAR1")) return "Parquet";
  if (line.starts_with("\x1F\x8B") || line.starts_with("PK\x03\x04")) return "compressed";
  if (absl::StrContains(line, "}\r{")) return "text whose lines end in a lone CR";
  if (line.starts_with("```")) return "in a Markdown code fence";
  if (line.starts_with('#') || line.starts_with("//")) return "JSON with comments";
  if (line.starts_with('[')) return "a JSON array";
  if (line == "{") return "JSON that spreads an object over many lines";
  if (!line.starts_with('{') && line.find_first_of(",;\t") != std::string_view::npos) {
    return "a CSV or TSV table";
  }
  return "";
}

absl::StatusOr<Json> ParseRow(std::string_view text, bool first, bool whole) {
  if (const std::string_view format = first ? OtherFormat(text) : ""; !format.empty()) {
    return BadInput("the file seems to be ", format,
                    "; convert it to JSON Lines, which is UTF-8 with one {...} object a line");
  }
  if (!whole) return BadInput("the line is longer than the limit of 16 MiB");
  HONE_ASSIGN_OR_RETURN(Json row, ParseJson(text));
  if (!row.is_object()) {
    return BadInput("each line must be a {...} object, but this is a JSON ", row.type_name());
  }
  return row;
}

}  // namespace

absl::Status ReadJsonLines(const std::filesystem::path& file,
                           absl::FunctionRef<absl::Status(const JsonLine&)> visit) {
  std::ifstream stream(file, std::ios::binary);
  const auto buffer = std::make_unique_for_overwrite<char[]>(kMaxLineBytes + 1);
  int64_t rows = 0;
  for (int64_t number = 1; !stream.eof(); ++number) {
    const int64_t taken = stream.getline(buffer.get(), kMaxLineBytes + 1).gcount();
    if (!stream.is_open() || stream.bad()) {
      return BadInput("cannot read ", file.string(), ": ", std::strerror(errno));
    }
    const bool whole = !stream.fail() || stream.eof();
    std::string_view text(buffer.get(), stream.good() ? taken - 1 : taken);
    absl::ConsumePrefix(&text, "\xEF\xBB\xBF");  // on any line, since files get joined with cat
    text = absl::StripAsciiWhitespace(text);
    if (text.empty() && whole) continue;

    absl::StatusOr<Json> row = ParseRow(text, /*first=*/rows++ == 0, whole);
    const absl::Status status =
        row.ok() ? visit({.number = number, .row = *std::move(row)}) : row.status();
    if (!status.ok()) return WithContext(status, absl::StrCat(file.string(), ":", number));
  }
  return rows > 0 ? absl::OkStatus() : BadInput(file.string(), " has no rows");
}

}  // namespace hone
