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
  // It counts its warnings afresh.
  void NoteNewOrchestrator();
  // A line that stays.
  void Say(const std::string& line);
  // Leaves the live line as it is, and moves below it.
  void Finish();

 private:
  void ShowNews(const v1::Run& run);
  std::string Activity(const v1::Run& run) const;
  std::string StepLine(const v1::Run& run) const;
  void SetLiveLine(std::string line);

  const v1::RunSpec& spec_;
  const bool trains_;
  const bool terminal_;
  v1::Run shown_;
  // These never go back, as a run that recovers may.
  int64_t step_ = 0;
  int64_t evaluated_step_ = -1;
  bool has_run_ = false;
  std::string live_line_;
  std::deque<v1::StepSummary> recent_steps_;
};

}  // namespace hone
