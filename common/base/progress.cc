#include "common/base/progress.h"

namespace hone {
namespace {

thread_local WorkProgress* followed = nullptr;

}  // namespace

void WorkProgress::FollowThisThread() { followed = this; }

double WorkProgress::stalled_seconds() const {
  const Clock::time_point noted = noted_;
  return std::chrono::duration<double>(Clock::now() - noted).count();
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
