#include "services/orchestrator/rewards/row_pattern.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

// What may stand for `{name}`, without outer white space.
std::vector<std::string_view> Find(std::string_view name, const Reference& reference) {
  std::vector<std::string_view> values;
  if (name == "answer" && reference.answer) {
    for (const RightAnswer& right : reference.right_answers) {
      values.push_back(absl::StripAsciiWhitespace(right.text));
    }
  } else if (const auto* column = FindColumn(reference.columns, name);
             column != nullptr && !absl::ascii_isdigit(name.front())) {  // `{2}` repeats
    values.push_back(absl::StripAsciiWhitespace(column->second));
  }
  return values;
}

absl::StatusOr<std::shared_ptr<const RE2>> Compile(const std::string& pattern) {
  auto compiled = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (compiled->ok()) return compiled;
  return BadInput("has a pattern that RE2 refuses: ", Quoted(compiled->error()),
                  "; RE2 has no look-around and no back-references");
}

}  // namespace

absl::StatusOr<RowPattern> RowPattern::Create(const std::string& pattern) {
  RowPattern result;
  HONE_ASSIGN_OR_RETURN(result.unfilled_, Compile(pattern));
  result.required_ = RequiredPlaceholders(pattern);
  if (absl::StrContains(pattern, "{answer}")) result.required_.emplace_back("answer");
  return result;
}

absl::Status RowPattern::Check(const Reference& reference) const {
  for (const std::string& name : required_) {
    const std::vector<std::string_view> values = Find(name, reference);
    if (values.empty() && name == "answer") return RequireAnswer(reference);
    if (values.empty()) {
      return BadInput("needs the column ", Quoted(name), " for its pattern; ",
                      DescribeColumns(reference.columns));
    }
    if (std::ranges::any_of(values, &std::string_view::empty)) {
      return BadInput("would match any completion, since {", name, "} is empty in this row");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const RE2>> RowPattern::For(const Reference& reference) const {
  const auto escaped = [&reference](std::string_view name) -> std::optional<std::string> {
    std::vector<std::string> choices;
    for (const std::string_view value : Find(name, reference)) {
      choices.push_back(RE2::QuoteMeta(value));
    }
    if (choices.empty()) return std::nullopt;
    return choices.size() == 1 ? choices[0] : "(?:" + absl::StrJoin(choices, "|") + ")";
  };
  const std::string filled = FillPlaceholders(unfilled_->pattern(), escaped);
  if (filled == unfilled_->pattern()) return unfilled_;
  return Compile(filled);
}

absl::Status RequireAnswer(const Reference& reference) {
  if (!reference.right_answers.empty()) return absl::OkStatus();
  if (reference.answer) {
    return BadInput("cannot use the answer ", Quoted(*reference.answer),
                    "; write text, a number, or a list of those, any of which is right");
  }
  return BadInput("needs an answer, but the `answer` column is missing or null; ",
                  DescribeColumns(reference.columns), "; name the column in data.answer_column");
}

}  // namespace hone
