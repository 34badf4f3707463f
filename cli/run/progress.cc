#include "cli/run/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/printable.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

constexpr size_t kStepsAveraged = 10;
constexpr std::string_view kClearLine = "\r\x1b[K";

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string EvalLine(const v1::Evaluation& evaluation) {
  std::string line = absl::StrCat("eval at step ", evaluation.step(), ":");
  if (evaluation.has_loss()) absl::StrAppendFormat(&line, "  loss %.4f", evaluation.loss());
  for (const auto& [name, value] :
       std::map<std::string, double>(evaluation.rewards().begin(), evaluation.rewards().end())) {
    absl::StrAppendFormat(&line, "  %s %.3f", name, value);
  }
  return line;
}

// A line that wrapped could not be drawn over.
size_t TerminalWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

}  // namespace

Progress::Progress(const v1::RunSpec& spec, bool trains)
    : spec_(spec), trains_(trains), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::Show(const v1::Run& run) {
  ShowNews(run);
  if (const int64_t step = run.last_step().step(); step > step_) {
    step_ = step;
    recent_steps_.push_back(run.last_step());
    if (recent_steps_.size() > kStepsAveraged) recent_steps_.pop_front();
    if (!terminal_ && (step % spec_.log().interval() == 0 || step == run.total_steps()))
      Say(StepLine(run));
  }
  if (terminal_) {
    SetLiveLine(Activity(run));
  } else if (has_run_ && !run.waiting_for().empty() && run.waiting_for() != shown_.waiting_for()) {
    Say(Activity(run));
  }
  if (trains_ && run.has_last_evaluation() && run.last_evaluation().step() > evaluated_step_) {
    evaluated_step_ = run.last_evaluation().step();
    Say(EvalLine(run.last_evaluation()));
  }
  has_run_ |= run.state() == v1::RUN_STATE_RUNNING;
  shown_ = run;
}

void Progress::NoteNewOrchestrator() { shown_.Clear(); }

void Progress::ShowNews(const v1::Run& run) {
  if (run.has_resumed_step() && !shown_.has_resumed_step()) {
    Say(absl::StrCat("resuming from the checkpoint of step ", run.resumed_step()));
    if (!has_run_) {
      step_ = std::max(run.resumed_step(), run.last_step().step());
      if (run.has_last_evaluation()) evaluated_step_ = run.last_evaluation().step();
    }
  }
  if (run.has_device() && !shown_.has_device()) {
    Say(absl::StrCat(trains_ ? "training " : "evaluating ", spec_.model().name(), " on ",
                     run.device()));
  }
  const int64_t unseen =
      std::min<int64_t>(run.warning_count() - shown_.warning_count(), run.warnings_size());
  for (int64_t i = run.warnings_size() - unseen; i < run.warnings_size(); ++i) {
    Say("warning: " + run.warnings(i));
  }
}

std::string Progress::Activity(const v1::Run& run) const {
  if (has_run_ && !run.waiting_for().empty())
    return absl::StrCat("after step ", step_, ": waiting for ", Printable(run.waiting_for()));
  if (!recent_steps_.empty()) return StepLine(run);
  if (run.state() == v1::RUN_STATE_STARTING) return "loading the model";
  if (run.state() != v1::RUN_STATE_RUNNING) return "";
  if (spec_.has_eval() && (!run.has_first_evaluation() || !trains_)) return "evaluating";
  return absl::StrCat(TrainsOnSamples(spec_) ? "sampling" : "training", " step ", step_ + 1);
}

std::string Progress::StepLine(const v1::Run& run) const {
  double seconds = 0;
  double tokens = 0;
  for (const v1::StepSummary& step : recent_steps_) {
    seconds += step.seconds();
    tokens += step.tokens();
  }
  const v1::StepSummary& last = recent_steps_.back();
  const int64_t step = last.step();
  std::string line = absl::StrCat("step ", step);
  if (run.has_total_steps()) absl::StrAppend(&line, "/", run.total_steps());
  absl::StrAppendFormat(&line, "  %s %.3f  %.0f tokens/s", last.has_reward() ? "reward" : "loss",
                        last.has_reward() ? last.reward() : last.loss(), tokens / seconds);
  if (last.unscored_samples() > 0)
    absl::StrAppend(&line, "  ", last.unscored_samples(), " unscored");
  if (run.has_total_steps()) {
    const double left = (run.total_steps() - step) * seconds / recent_steps_.size();
    absl::StrAppend(&line, "  ", Clock(left), " left");
  }
  return line;
}

void Progress::SetLiveLine(std::string line) {
  live_line_ = std::move(line);
  std::cerr << absl::StrCat(kClearLine, live_line_.substr(0, TerminalWidth()));
}

void Progress::Say(const std::string& line) {
  std::cerr << absl::StrCat(terminal_ ? kClearLine : "", Printable(line), "\n");
  if (terminal_) SetLiveLine(live_line_);
}

void Progress::Finish() {
  if (!terminal_) return;
  std::cerr << (recent_steps_.empty() ? kClearLine : "\n");
  live_line_.clear();
}

}  // namespace hone
