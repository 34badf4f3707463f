#include "common/text/placeholders.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/printable.h"
#include "re2/re2.h"

namespace hone {

const Columns::value_type* FindColumn(const Columns& columns, std::string_view name) {
  if (const auto exact = columns.find(name); exact != columns.end()) return &*exact;
  for (const auto& column : columns) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(column.first), name)) return &column;
  }
  return nullptr;
}

std::string DescribeColumns(const Columns& columns) {
  constexpr int kMostShown = 20;
  if (columns.empty()) return "the row has no values";
  std::string text = "the row has ";
  int shown = 0;
  for (const auto& [name, value] : columns) {
    if (shown == kMostShown) return absl::StrCat(text, " and ", columns.size() - shown, " more");
    absl::StrAppend(&text, shown++ > 0 ? ", " : "", Quoted(name));
  }
  return text;
}

std::string FillPlaceholders(
    std::string_view text, absl::FunctionRef<std::optional<std::string>(std::string_view)> value) {
  static const LazyRE2 kBraces = {R"(\{([^{}]+)\})"};
  std::string result;
  std::string_view rest = text;
  const char* copied = text.data();
  for (std::string_view name; RE2::FindAndConsume(&rest, *kBraces, &name);) {
    if (const std::optional<std::string> filled = value(name)) {
      result.append(copied, name.data() - 1).append(*filled);
      copied = rest.data();
    }
  }
  return result.append(copied, text.data() + text.size());
}

std::vector<std::string> RequiredPlaceholders(std::string_view text) {
  // The first alternatives swallow braces that belong to LaTeX, to RE2 or to an escape.
  static const LazyRE2 kPieces = {
      R"((?:\\(?:[a-zA-Z]{2,}|[pPx])|[a-zA-Z0-9][_^])(?:\{[^{}]*\})+|\\[{}]|\{\{\w+\}\})"
      R"(|\{([\pL_][\pL\pN_]*)\})"};
  std::vector<std::string> names;
  for (std::string name; RE2::FindAndConsume(&text, *kPieces, &name);) {
    if (!name.empty()) names.push_back(name);
  }
  return names;
}

}  // namespace hone
