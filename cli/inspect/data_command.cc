#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/inspect/commands.h"
#include "cli/inspect/output.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "services/orchestrator/data/run_inputs.h"

namespace hone {
namespace {

constexpr int64_t kRowsShown = 3;
constexpr int64_t kSkipsShown = 5;

// No token of a prompt is trained.
std::string AsJsonLine(const Task& task) {
  return absl::StrFormat("{\"row\":%d,\"token_ids\":[%s],\"loss_mask\":[%s]}\n", task.row,
                         absl::StrJoin(task.token_ids, ","),
                         absl::StrJoin(std::vector<int>(task.token_ids.size(), 0), ","));
}

std::string AsText(const Task& task, const Tokenizer& tokenizer) {
  // From the ids, so that added and unknown tokens show.
  const std::string seen = tokenizer.Decode(task.token_ids, /*skip_special_tokens=*/false);
  std::string text = absl::StrFormat("--- row %d, %d tokens\n%s[completion: sampled and trained]\n",
                                     task.row, task.token_ids.size(), Printable(seen));
  if (task.reference.answer) {
    absl::StrAppend(&text, "--- answer: ", Printable(*task.reference.answer), "\n");
  }
  return text + "\n";
}

std::string Summary(std::vector<int64_t> lengths, int64_t skipped, const v1::RunSpec& spec) {
  std::ranges::sort(lengths);
  std::string text = absl::StrFormat(
      "%d prompts of %d to %d tokens (median %d); %d skipped as too long for model.seq_len %d\n",
      lengths.size(), lengths.front(), lengths.back(), lengths[lengths.size() / 2], skipped,
      spec.model().seq_len());
  const int64_t room = spec.model().seq_len() - spec.rollout().max_tokens();
  if (const int64_t tight = lengths.end() - std::ranges::upper_bound(lengths, room); tight > 0) {
    absl::StrAppendFormat(&text, "%d leave room for fewer than rollout.max_tokens (%d)\n", tight,
                          spec.rollout().max_tokens());
  }
  return text;
}

}  // namespace

absl::Status DataCommand(const std::filesystem::path& spec_file,
                         std::span<const std::string> overrides, bool json) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadSpec(spec_file, overrides));
  HONE_ASSIGN_OR_RETURN(const RunInputs inputs, OpenRunInputs(spec));
  const Dataset& dataset = *inputs.train.dataset;
  std::vector<int64_t> lengths;  // never left empty: OpenRunInputs found a prompt that fits
  int64_t skipped = 0;
  for (int64_t row = 0; row < dataset.size(); ++row) {
    const absl::StatusOr<Task> task = dataset.Get(row);
    if (IsPromptTooLong(task.status())) {
      if (++skipped <= kSkipsShown) absl::FPrintF(stderr, "skipped %s\n", task.status().message());
      continue;
    }
    HONE_RETURN_IF_ERROR(task.status());
    lengths.push_back(std::ssize(task->token_ids));
    if (json) {
      HONE_RETURN_IF_ERROR(Print(AsJsonLine(*task)));
    } else if (std::ssize(lengths) <= kRowsShown) {
      HONE_RETURN_IF_ERROR(Print(AsText(*task, *inputs.tokenizer)));
    }
  }
  const std::string summary = Summary(std::move(lengths), skipped, spec);
  if (!json) return Print(summary);
  std::fputs(summary.c_str(), stderr);
  return absl::OkStatus();
}

}  // namespace hone
