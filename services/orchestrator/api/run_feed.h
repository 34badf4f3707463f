// One watcher's messages, with no step or evaluation left out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "hone/v1/runs.pb.h"

namespace hone {

class RunFeed {
 public:
  using Send = absl::FunctionRef<absl::Status(const v1::Run&)>;

  // The evaluation of `after_step` itself is sent too, since it follows that step.
  RunFeed(std::filesystem::path trace, int64_t after_step)
      : trace_(std::move(trace)), step_(after_step), evaluated_(after_step - 1) {}

  // Sends a message for each step and evaluation that came between the last run and this one, and
  // then this one.
  absl::Status CatchUp(v1::Run run, Send send);

 private:
  absl::Status SendFromTrace(const v1::Run& run, Send send) const;

  const std::filesystem::path trace_;
  int64_t step_;       // the latest that the watcher has
  int64_t evaluated_;  // the step of the latest evaluation that it has
  std::optional<v1::StepSummary> sent_;
};

}  // namespace hone
