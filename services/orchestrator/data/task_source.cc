#include "services/orchestrator/data/task_source.h"

#include "common/base/status.h"
#include "common/text/reply_parser.h"

namespace hone {
namespace {

// It stops at the first prompt that fits, which also proves the template and the tokenizer.
absl::Status CheckSomePromptFits(const Dataset& dataset, const std::string& key) {
  for (int64_t row = 0; row < dataset.size(); ++row) {
    if (absl::Status status = dataset.Get(row).status(); !IsPromptTooLong(status)) return status;
  }
  return BadInput("every prompt of ", key, ".path is too long; raise model.seq_len. ",
                  dataset.Get(0).status().message());
}

}  // namespace

absl::StatusOr<TaskSource> TaskSource::Open(TaskSpec spec, const PromptOptions& options) {
  if (spec.has_turns() && !options.tokenizer->has_chat_template()) {
    return BadInput("environments with tools or turns need a chat template, and the model has ",
                    "none; set tokenizer.chat_template");
  }
  TaskSource source;
  HONE_ASSIGN_OR_RETURN(source.rewards, Rewards::Create(*spec.rewards, spec.rewards_key));
  if (spec.data) {
    HONE_ASSIGN_OR_RETURN(source.dataset,
                          Dataset::Open(*spec.data, spec.data_key, options, source.rewards));
    HONE_RETURN_IF_ERROR(CheckSomePromptFits(*source.dataset, spec.data_key));
  } else {
    HONE_RETURN_IF_ERROR(
        WithContext(source.rewards.Check({}), "in an environment that has no data"));
  }
  if (spec.has_turns() && !spec.environment->tools().empty() &&
      !ReplyParser::For(*options.tokenizer).parses_tool_calls()) {
    return BadInput("environments with tools need a chat template that writes tool calls in a ",
                    "known format, and this model's does not; set tokenizer.chat_template");
  }
  source.spec = std::move(spec);
  return source;
}

}  // namespace hone
