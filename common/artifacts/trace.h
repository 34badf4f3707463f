// training_trace.jsonl: one JSON object a line, appended as the run goes.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/artifacts/checkpoint.h"
#include "common/base/json.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// As in "succeeded".
std::string StateWord(v1::RunState state);

class TraceWriter {
 public:
  struct Resume {
    int64_t checkpoint_step;
    // Of the steps and evaluations in a trace that is there. -1 keeps none.
    int64_t last_kept_step;
    std::set<std::string> changed_keys = {};  // since the checkpoint
  };

  // Writes `run_start`.
  static absl::StatusOr<TraceWriter> Start(const std::filesystem::path& path,
                                           const v1::RunSpec& spec, const Fingerprints& data,
                                           std::optional<Resume> resume);

  absl::Status Step(const v1::StepSummary& step);
  absl::Status Eval(const v1::Evaluation& evaluation);
  absl::Status Finish(const v1::Run& run);
  // Waits until the lines so far are on the disk.
  absl::Status Sync() const;

 private:
  explicit TraceWriter(const std::filesystem::path& path)
      : path_(path), file_(path, std::ios::app) {}
  absl::Status Append(const std::string& line);

  std::filesystem::path path_;
  std::ofstream file_;
};

struct Trace {
  Fingerprints data;
  std::vector<v1::StepSummary> steps;
  std::vector<v1::Evaluation> evaluations;
  v1::RunState state = v1::RUN_STATE_UNSPECIFIED;  // of `run_finish`, if the run got that far
  std::optional<int64_t> result_step;              // set if that line names a result

  int64_t last_step() const { return steps.empty() ? 0 : steps.back().step(); }
};

// A StepSummary or an Evaluation, as the trace has it.
Json SummaryJson(const google::protobuf::Message& summary);

// By `eval.metric`. Higher is better, so a loss is negated.
double EvaluationScore(const v1::Evaluation& evaluation, const std::string& metric);

// A last line that a crash cut short is left out.
absl::StatusOr<Trace> ReadTrace(const std::filesystem::path& path);

}  // namespace hone
