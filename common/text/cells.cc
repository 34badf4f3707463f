#include "common/text/cells.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

const Json* Find(const Json& row, std::string_view name) {
  if (!row.is_object()) return nullptr;
  if (const auto exact = row.find(name); exact != row.end()) return &*exact;
  for (auto cell = row.begin(); cell != row.end(); ++cell) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(cell.key()), name)) return &*cell;
  }
  const size_t dot = name.find('.');
  const Json* outer = dot == std::string_view::npos ? nullptr : Find(row, name.substr(0, dot));
  return outer == nullptr ? nullptr : Find(*outer, name.substr(dot + 1));
}

}  // namespace

const Json& Cell(const Json& row, std::string_view name) {
  static const Json kNull;
  const Json* cell = Find(row, name);
  return cell == nullptr ? kNull : *cell;
}

std::string_view FirstColumn(const Json& row, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    if (Find(row, name) != nullptr) return name;
  }
  return "";
}

std::string_view StringIn(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

std::string AsText(const Json& value) {
  return value.is_string() ? value.get<std::string>() : DumpJson(value);
}

std::string SpacedJson(const Json& value) {
  if (!value.is_structured()) return DumpJson(value);
  std::string text = value.is_object() ? "{" : "[";
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ", ";
    if (value.is_object()) text += DumpJson(item.key()) + ": ";
    text += SpacedJson(*item);
  }
  return text + (value.is_object() ? "}" : "]");
}

bool IsBlank(std::string_view text) { return absl::StripLeadingAsciiWhitespace(text).empty(); }

bool IsAbsent(const Json& value) {
  return value.is_string() ? IsBlank(StringIn(value)) : value.empty();
}

Columns ReadColumns(const Json& row) {
  Columns columns;
  for (const auto& [name, value] : row.items()) {
    if (!value.is_null()) columns.emplace(name, AsText(value));
  }
  return columns;
}

absl::Status MissingColumn(const Json& row, std::string_view name, std::string_view origin) {
  return BadInput("the column ", Quoted(name),
                  origin.empty() ? "" : absl::StrCat(" (", origin, ")"), " is missing or null; ",
                  DescribeColumns(ReadColumns(row)));
}

}  // namespace hone
