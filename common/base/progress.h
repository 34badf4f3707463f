// What a service's thread is doing and when it last got on, for another thread to report.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace hone {

// In the order of v1::WorkerPhase.
enum class WorkPhase : uint8_t {
  kIdle = 1,
  kWaiting,
  kLoading,
  kTraining,
  kSampling,
  kSyncing,
  kSaving
};

class WorkProgress {
 public:
  // From now on, the calling thread's InPhase and NoteProgress write here. It must outlive it.
  void FollowThisThread();

  WorkPhase phase() const { return phase_; }
  double stalled_seconds() const;

 private:
  using Clock = std::chrono::steady_clock;
  friend class InPhase;
  friend void NoteProgress();

  std::atomic<WorkPhase> phase_ = WorkPhase::kIdle;
  std::atomic<Clock::time_point> noted_ = Clock::now();
};

// This and NoteProgress do nothing on a thread that is not followed.
class InPhase {
 public:
  explicit InPhase(WorkPhase phase);
  InPhase(const InPhase&) = delete;
  ~InPhase();

 private:
  WorkPhase outer_ = WorkPhase::kIdle;
};

// Call it after each piece of long work.
void NoteProgress();

}  // namespace hone
