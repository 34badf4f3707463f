// A run's progress on stderr: one live line on a terminal, and plain lines elsewhere.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

class Progress {
 public:
  Progress(const v1::RunSpec& spec, bool trains);

  void Show(const v1::Run& run);
  // A line that stays.
  void Say(const std::string& line);
  // Leaves the live line as it is, and moves below it.
  void Finish();

 private:
  std::string StepLine(const v1::Run& run) const;
  void SetLiveLine(std::string line);

  const v1::RunSpec& spec_;
  const bool trains_;
  const bool terminal_;
  v1::Run shown_;
  std::string live_line_;
  std::deque<v1::StepSummary> recent_steps_;
};

}  // namespace hone
