// Finds from a data set's columns how its supervised examples are laid out, and reads them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/text/conversation.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/prompt_template.h"

namespace hone {

struct ExampleRow {
  Conversation conversation{RowUse::kExample};
  // The messages' texts are joined as they are, with no chat template.
  bool plain = false;
  bool reads_answer = false;  // whole conversations do not
};

// The columns are chosen once, from the first row. A later row that lacks them is then an error,
// rather than a row that is quietly read in another way.
class ExampleLayout {
 public:
  // `chat` says that the model has a chat template.
  static absl::StatusOr<ExampleLayout> Find(const v1::DataSpec& spec, const std::string& key,
                                            const Json& first_row, bool chat);

  // The result points into `row` and into this layout.
  absl::StatusOr<ExampleRow> Read(const Json& row) const;

  // As in "the prompt 'question' and the answer 'answer'".
  std::string Describe() const;

  // The row's columns that look like a part of a prompt or of an answer, and are not in `example`.
  std::vector<std::string_view> UnusedColumns(const Json& row, const ExampleRow& example) const;
  // A warning about them.
  std::string DescribeUnused(const std::set<std::string>& columns) const;

 private:
  ExampleLayout(const v1::DataSpec& spec, const std::string& key, bool chat)
      : spec_(spec), key_(key), chat_(chat), template_(spec.prompt_template(), key) {}

  absl::Status ChooseColumns(const Json& row);
  absl::Status AddHistory(const Json& row, Conversation& conversation) const;
  absl::Status AddPrompt(const Json& row, Conversation& conversation) const;
  absl::Status AddAnswer(const Json& row, ExampleRow& example) const;
  absl::Status CheckLabel(const Json& row, const ExampleRow& example) const;
  // The column that follows Alpaca's instruction. Empty if there is none.
  std::string_view InputColumn(const Json& row) const;

  v1::DataSpec spec_;
  std::string key_;
  bool chat_;
  PromptTemplate template_;
  // Each is empty where the layout has no such column.
  std::string text_;
  std::string prompt_;  // or the whole conversation
  std::string answer_;
  bool only_messages_ = false;  // `prompt_` may not hold text
};

}  // namespace hone
