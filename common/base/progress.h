// What a service's thread is doing and when it last got on, for another thread to report.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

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

struct WorkReport {
  WorkPhase phase = WorkPhase::kIdle;
  double stalled_seconds = 0;
};

class WorkProgress {
 public:
  // For a thread that works on the calling one's behalf. It is in that one's reports while it
  // lives.
  static std::shared_ptr<WorkProgress> ForHelper();

  // From now on, the calling thread's InPhase and NoteProgress write here. It must outlive it.
  void FollowThisThread();

  // Of the thread and its helpers, the one that has work and has gone longest without progress.
  WorkReport Report() const;

 private:
  using Clock = std::chrono::steady_clock;
  friend class InPhase;
  friend void NoteProgress();

  std::atomic<WorkPhase> phase_ = WorkPhase::kIdle;
  std::atomic<Clock::time_point> noted_ = Clock::now();
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<const WorkProgress>> helpers_;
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
