// training_trace.jsonl: one JSON object a line, appended as the run goes.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/artifacts/fingerprint.h"
#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// As in "succeeded".
std::string StateWord(v1::RunState state);

class TraceWriter {
 public:
  // Writes `run_start`.
  static absl::StatusOr<TraceWriter> Start(const std::filesystem::path& path,
                                           const v1::RunSpec& spec, const Fingerprints& data);

  absl::Status Step(const v1::StepSummary& step);
  absl::Status Eval(const v1::Evaluation& evaluation);
  absl::Status Finish(const v1::Run& run);

 private:
  explicit TraceWriter(const std::filesystem::path& path) : path_(path), file_(path) {}
  absl::Status Append(const std::string& line);

  std::filesystem::path path_;
  std::ofstream file_;
};

struct Trace {
  Fingerprints data;
  std::vector<v1::StepSummary> steps;
  std::vector<v1::Evaluation> evaluations;
  v1::RunState state = v1::RUN_STATE_UNSPECIFIED;  // of `run_finish`, if the run got that far
};

// A last line that a crash cut short is left out.
absl::StatusOr<Trace> ReadTrace(const std::filesystem::path& path);

}  // namespace hone
