#include "common/base/progress.h"

namespace hone {
namespace {

thread_local WorkProgress* followed = nullptr;

bool HasWork(const WorkReport& report) {
  return report.phase != WorkPhase::kIdle && report.phase != WorkPhase::kWaiting;
}

}  // namespace

std::shared_ptr<WorkProgress> WorkProgress::ForHelper() {
  auto helper = std::make_shared<WorkProgress>();
  if (followed == nullptr) return helper;
  const std::lock_guard lock(followed->mutex_);
  std::erase_if(followed->helpers_, [](const auto& old) { return old.expired(); });
  followed->helpers_.push_back(helper);
  return helper;
}

void WorkProgress::FollowThisThread() { followed = this; }

WorkReport WorkProgress::Report() const {
  // The phase is read first and written last, so that it never comes with an earlier one's time.
  WorkReport worst = {.phase = phase_};
  const Clock::time_point noted = noted_;
  worst.stalled_seconds = std::chrono::duration<double>(Clock::now() - noted).count();
  const std::lock_guard lock(mutex_);
  for (const auto& entry : helpers_) {
    const auto helper = entry.lock();
    const WorkReport report = helper ? helper->Report() : WorkReport();
    if (HasWork(report) && (!HasWork(worst) || report.stalled_seconds > worst.stalled_seconds)) {
      worst = report;
    }
  }
  return worst;
}

InPhase::InPhase(WorkPhase phase) {
  NoteProgress();
  if (followed != nullptr) outer_ = followed->phase_.exchange(phase);
}

InPhase::~InPhase() {
  NoteProgress();
  if (followed != nullptr) followed->phase_ = outer_;
}

void NoteProgress() {
  if (followed != nullptr) followed->noted_ = WorkProgress::Clock::now();
}

}  // namespace hone
