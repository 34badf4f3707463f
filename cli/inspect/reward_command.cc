#include <optional>

#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/json_lines.h"
#include "services/orchestrator/data/row_format.h"
#include "services/orchestrator/data/table.h"

namespace hone {
namespace {

// Scores the lines of one file, each a data row with a completion or a saved rollout.
class LineScorer {
 public:
  LineScorer(const v1::RunSpec& spec, Rewards rewards)
      : spec_(spec), rewards_(std::move(rewards)) {}

  absl::Status PrintScore(const JsonLine& line) {
    HONE_ASSIGN_OR_RETURN(const Reference reference, ReadReference(line.row));
    const auto* completion = FindColumn(reference.columns, "completion");
    if (completion == nullptr) {
      return BadInput("the column 'completion' is missing or null; ",
                      DescribeColumns(reference.columns));
    }
    if (Member(line.row, completion->first).is_structured()) {
      return BadInput("the column 'completion' must hold text");
    }
    HONE_ASSIGN_OR_RETURN(const Score score, rewards_.Evaluate(completion->second, reference,
                                                               MixSeed(spec_.seed(), scored_++)));
    Json result = {{"reward", score.reward}, {"rewards", Json::object()}};
    for (const auto& [name, value] : score.rewards) result["rewards"][name] = value;
    return Print(DumpJson(result) + "\n");
  }

 private:
  absl::StatusOr<Reference> ReadReference(const Json& row) {
    if (!Member(row, "row").is_number_unsigned() || !row.contains("finish_reason")) {
      if (!format_) format_.emplace(spec_.data(), "data", row);
      return format_->ReadReference(row);
    }
    // A rollout has the answer under a fixed name, but no other column of its data row.
    HONE_ASSIGN_OR_RETURN(Reference saved, RowFormat({}, "data", row).ReadReference(row));
    const absl::StatusOr<Reference> original = ReadDataRow(row["row"].get<size_t>());
    if (!original.ok() || original->answer != saved.answer) return saved;  // the data has moved on
    Reference merged = *original;
    merged.columns.erase("completion");
    merged.columns.merge(saved.columns);
    return merged;
  }

  absl::StatusOr<Reference> ReadDataRow(size_t row) {
    if (!data_) {
      data_ =
          Table::Open(spec_.data(), "data", [](int64_t, const Json&) { return absl::OkStatus(); });
    }
    HONE_ASSIGN_OR_RETURN(const std::shared_ptr<const Table> table, *data_);
    if (row >= table->size()) return absl::NotFoundError("no such row");
    HONE_ASSIGN_OR_RETURN(const Json first, table->Get(0));
    HONE_ASSIGN_OR_RETURN(const Json wanted, table->Get(static_cast<int64_t>(row)));
    return RowFormat(spec_.data(), "data", first).ReadReference(wanted);
  }

  const v1::RunSpec& spec_;
  Rewards rewards_;
  std::optional<RowFormat> format_;
  std::optional<absl::StatusOr<std::shared_ptr<const Table>>> data_;  // once a rollout needs it
  int64_t scored_ = 0;
};

}  // namespace

absl::Status RewardCommand(const std::filesystem::path& spec_file,
                           const std::filesystem::path& file) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file));
  HONE_ASSIGN_OR_RETURN(Rewards rewards, Rewards::Create(spec.rewards(), "rewards"));
  LineScorer scorer(spec, std::move(rewards));
  return ReadJsonLines(file, [&scorer](const JsonLine& line) { return scorer.PrintScore(line); });
}

}  // namespace hone
