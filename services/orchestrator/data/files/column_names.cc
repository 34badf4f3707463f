#include "services/orchestrator/data/files/column_names.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace hone {

bool IsKnownColumn(std::string_view name, const v1::DataSpec& spec) {
  name = absl::StripAsciiWhitespace(name);
  if (name.empty()) return false;
  const std::initializer_list<std::string_view> known = {
      "prompt",          "messages", "conversations",      "conversation",
      "question",        "problem",  "instruction",        "query",
      "input",           "text",     spec.prompt_column(), spec.answer_column(),
      spec.text_column()};
  const auto same = [name](std::string_view other) { return absl::EqualsIgnoreCase(name, other); };
  return std::ranges::any_of(known, same) ||
         absl::StrContainsIgnoreCase(spec.prompt_template(), absl::StrCat("{", name, "}"));
}

}  // namespace hone
