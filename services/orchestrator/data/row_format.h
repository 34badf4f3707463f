// Finds the prompt and the answer in a data row.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

class RowFormat {
 public:
  // Columns that `spec` does not name are chosen once, from the file's first row. A later row that
  // lacks them is then an error, rather than a row that is quietly read in another way.
  RowFormat(v1::DataSpec spec, std::string key, const Json& first_row);

  absl::StatusOr<Reference> ReadReference(const Json& row) const;

  // A list of messages, or with `chat` false the plain text. `columns` are the row's.
  absl::StatusOr<Json> ReadPrompt(const Json& row, const Columns& columns, bool chat) const;

  // Refuses a prompt template that cannot do what was meant, given the first row's columns.
  absl::Status CheckTemplate(const Columns& columns) const;
  // The template has the answer column as a plain `{column}`, which a copying task may intend.
  bool ShowsAnswer() const;

 private:
  bool IsAnswerColumn(std::string_view name) const;
  absl::StatusOr<Json> FindPrompt(const Json& row, const Columns& columns) const;

  v1::DataSpec spec_;
  std::string key_;
  std::string prompt_column_;
  std::string answer_column_;
  std::vector<std::string> template_columns_;
};

}  // namespace hone
