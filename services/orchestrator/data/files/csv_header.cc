#include "services/orchestrator/data/files/csv_header.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "re2/re2.h"
#include "services/orchestrator/data/files/column_names.h"
#include "services/orchestrator/data/files/csv_record.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {
namespace {

constexpr int kRecordsSearched = 30;

CsvHeader AsHeader(const CsvRecord& record, size_t end, char separator) {
  CsvHeader header{.end = end, .separator = separator, .spaced = record.cells.size() > 1};
  for (std::string_view name : record.cells) {
    header.spaced &= header.names.empty() || name.starts_with(' ');
    name = absl::StripAsciiWhitespace(name);
    if (name.size() > 1 && name.starts_with('"') && name.ends_with('"')) {
      name = name.substr(1, name.size() - 2);  // a space came before the quote
    }
    header.names.emplace_back(name);
  }
  while (!header.names.empty() && header.names.back().empty()) header.names.pop_back();
  return header;
}

struct Candidate {
  bool known = false;  // it has a column whose name is known
  int64_t start = 0;
  CsvHeader header;

  auto Rank() const { return std::tuple(known, -start, header.names.size()); }
};

// The first record that has a known name or, failing that, the first that is not blank.
absl::StatusOr<std::optional<Candidate>> Search(std::string_view head, size_t start, char separator,
                                                const v1::DataSpec& spec) {
  std::optional<Candidate> first;
  for (int i = 0; i < kRecordsSearched && start < head.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(const CsvRecord record,
                          SplitRecord(head.substr(start), /*last=*/true, separator));
    if (record.bytes == 0) break;
    Candidate next{.start = static_cast<int64_t>(start),
                   .header = AsHeader(record, start + record.bytes, separator)};
    next.known = std::ranges::any_of(
        next.header.names, [&](const std::string& name) { return IsKnownColumn(name, spec); });
    if (next.known) return next;
    if (!first && !next.header.names.empty()) first = std::move(next);
    start += record.bytes;
  }
  return first;
}

absl::Status CheckNames(const std::vector<std::string>& names) {
  if (names.size() > kMaxColumns) return TooManyColumns();
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (name.empty() || seen.insert(name).second) continue;
    return BadInput("the header has two columns named ", Quoted(name), "; rename one");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CsvHeader> FindHeader(std::string_view head, char usual_separator,
                                     const v1::DataSpec& spec) {
  static const LazyRE2 kExcelHint = {R"re((?i)"?sep=([[:punct:]\t])"?[,;\t]*[\r\n])re"};
  std::string separators = {usual_separator, ',', ';', '\t', '|'};
  std::string_view rest = head;
  RE2::Consume(&rest, *kExcelHint, &separators);
  std::optional<Candidate> best;
  for (const char separator : separators) {
    HONE_ASSIGN_OR_RETURN(std::optional<Candidate> found,
                          Search(head, head.size() - rest.size(), separator, spec));
    if (found && (!best || found->Rank() > best->Rank())) best = std::move(found);
  }
  if (!best) return BadInput("found no header; the table's first row must name its columns");
  HONE_RETURN_IF_ERROR(CheckNames(best->header.names));
  return std::move(best->header);
}

}  // namespace hone
