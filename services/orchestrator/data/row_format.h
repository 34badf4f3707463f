// Finds the prompt and the answer in a row of an RL task.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/text/conversation.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/prompt_template.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

class RowFormat {
 public:
  // Columns that `spec` does not name are chosen once, from the file's first row. A later row that
  // lacks them is then an error, rather than a row that is quietly read in another way.
  // With `examples` the rows are SFT's, whose last reply is the answer unless a column gives one.
  RowFormat(v1::DataSpec spec, std::string key, const Json& first_row, bool examples = false);

  absl::StatusOr<Reference> ReadReference(const Json& row) const;
  // The same with no `columns`, which are slow to write out as text.
  absl::StatusOr<Reference> ReadAnswer(const Json& row) const;

  // With `chat` false it is one user message, whose text the model is to see as it is.
  absl::StatusOr<Conversation> ReadPrompt(const Json& row, bool chat) const;

  // Refuses a prompt template that cannot do what was meant.
  absl::Status CheckTemplate(const Json& first_row) const;
  // The template has the answer column as a plain `{column}`, which a copying task may intend.
  bool ShowsAnswer() const { return template_.Uses(answer_column_); }

 private:
  absl::Status AddPrompt(const Json& row, bool chat, Conversation& prompt) const;
  Json LastReply(const Json& row) const;

  v1::DataSpec spec_;
  std::string key_;
  std::string prompt_column_;
  std::string answer_column_;
  PromptTemplate template_;
  bool examples_;
};

}  // namespace hone
