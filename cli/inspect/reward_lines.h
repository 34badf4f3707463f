// Reads the lines of `hone reward` as a run would have handed them to its rewards.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/text/tokenizer.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/row_format.h"
#include "services/orchestrator/data/table.h"
#include "services/orchestrator/rewards/judge.h"

namespace hone {

// What the rewards look at, besides the text and the row.
struct RewardNeeds {
  bool prompt = false;
  bool token_ids = false;
};

// For the lines of one environment. Each is a data row with a completion, or a saved rollout.
class RewardLines {
 public:
  RewardLines(const v1::RunSpec& spec, const v1::DataSpec& data, RewardNeeds needs)
      : spec_(spec), data_spec_(data), needs_(needs) {}

  // It has one completion. Lines of one group give the same `row`.
  absl::StatusOr<ScoreJob> Read(const Json& line);

 private:
  absl::Status ReadRollout(const Json& line, ScoreJob& job);
  absl::StatusOr<Json> DataRow(size_t row);
  void AddConversation(const Json& line, bool rollout, ScoreJob& job);
  absl::Status AddTokenIds(const Json& line, Completion& completion);
  const absl::StatusOr<std::shared_ptr<const Tokenizer>>& OpenTokenizer();
  bool IsChat();

  const v1::RunSpec& spec_;
  const v1::DataSpec& data_spec_;
  const RewardNeeds needs_;
  // Each is made when a line first needs it.
  std::optional<RowFormat> line_format_, data_format_;
  std::optional<absl::StatusOr<std::shared_ptr<const Table>>> data_;
  std::optional<absl::StatusOr<std::shared_ptr<const Tokenizer>>> tokenizer_;
  std::optional<bool> chat_;
};

}  // namespace hone
