// `data.prompt_template`: a prompt made from a row's columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"

namespace hone {

class PromptTemplate {
 public:
  // `key` is "data" or "eval.data", for errors.
  PromptTemplate(std::string text, std::string_view key);

  bool empty() const { return text_.empty(); }
  // It has the column as a plain `{column}`.
  bool Uses(std::string_view column) const;

  // Refuses a template that cannot do what was meant, given the first row.
  absl::Status Check(const Json& row, std::string_view prompt_column,
                     std::string_view answer_column) const;

  absl::StatusOr<std::string> Fill(const Json& row) const;

 private:
  std::string text_;
  std::string setting_;
  std::vector<std::string> columns_;
};

}  // namespace hone
