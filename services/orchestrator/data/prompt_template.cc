#include "services/orchestrator/data/prompt_template.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "re2/re2.h"

namespace hone {

PromptTemplate::PromptTemplate(std::string text, std::string_view key)
    : text_(std::move(text)),
      setting_(absl::StrCat(key, ".prompt_template")),
      columns_(RequiredPlaceholders(text_)) {}

bool PromptTemplate::Uses(std::string_view column) const {
  return std::ranges::any_of(
      columns_, [column](const std::string& name) { return absl::EqualsIgnoreCase(name, column); });
}

absl::Status PromptTemplate::Check(const Json& row, std::string_view prompt_column,
                                   std::string_view answer_column) const {
  static const LazyRE2 kJinja = {R"((?:^|[^\w^}])(\{\{\s*([\pL\pN_]+)\s*\}\}))"};
  static const LazyRE2 kLatex = {R"((\\[a-zA-Z]+\{+([^{}]+)\}+))"};
  if (empty()) return absl::OkStatus();
  std::string_view piece, name;
  for (std::string_view rest = text_; RE2::FindAndConsume(&rest, *kJinja, &piece, &name);) {
    if (Cell(row, name).is_null()) continue;
    return BadInput(setting_, " is not Jinja; write {", name, "} in place of ", piece);
  }
  for (std::string_view rest = text_; RE2::FindAndConsume(&rest, *kLatex, &piece, &name);) {
    if (!absl::EqualsIgnoreCase(name, answer_column) || Cell(row, name).is_null()) continue;
    return BadInput(setting_, " would show the model the answer, since ", piece,
                    " is filled in from the column ", Quoted(name), "; leave its braces empty");
  }
  bool uses_column = false;
  FillPlaceholders(text_, [&](std::string_view placeholder) {
    uses_column |= !Cell(row, placeholder).is_null();
    return std::nullopt;
  });
  if (uses_column) return absl::OkStatus();
  return BadInput(setting_, " uses no column, so every prompt would be the same; ",
                  "put one in single braces, as in {",
                  prompt_column.empty() ? "column" : prompt_column, "}; ",
                  DescribeColumns(ReadColumns(row)));
}

absl::StatusOr<std::string> PromptTemplate::Fill(const Json& row) const {
  for (const std::string& name : columns_) {
    if (Cell(row, name).is_null()) return MissingColumn(row, name, "in " + setting_);
  }
  return FillPlaceholders(text_, [&row](std::string_view name) {
    const Json& cell = Cell(row, name);
    return cell.is_null() ? std::nullopt : std::optional(AsText(cell));
  });
}

}  // namespace hone
