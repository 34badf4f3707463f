#include "common/weights/device_turns.h"

#include <algorithm>

#include "common/base/progress.h"

namespace hone {
namespace {

// The turn is kept for this part of the trainer's last one, within these bounds.
constexpr int kKeptPart = 6;
constexpr std::chrono::milliseconds kLeastKept{5};
constexpr std::chrono::milliseconds kMostKept{500};

}  // namespace

void DeviceTurns::SetRuns(int64_t runs) {
  const std::lock_guard lock(mutex_);
  runs_ = std::max<int64_t>(runs, 1);
  changed_.notify_all();
}

DeviceTurns::Turn DeviceTurns::TakeToTrain() {
  const InPhase waiting(WorkPhase::kWaiting);
  std::unique_lock lock(mutex_);
  ++waiting_to_train_;
  changed_.wait(lock, [this] {
    return holder_ == Holder::kNone && !(waiting_to_sample_ && TrainerHasHadItsTurns());
  });
  --waiting_to_train_;
  holder_ = Holder::kTrainer;
  began_ = Clock::now();
  return Turn(this);
}

DeviceTurns::Turn DeviceTurns::TakeToSample() {
  const InPhase waiting(WorkPhase::kWaiting);
  std::unique_lock lock(mutex_);
  waiting_to_sample_ = true;
  while (holder_ != Holder::kNone || !TrainerHasHadItsTurns()) {
    if (holder_ != Holder::kNone || waiting_to_train_ > 0) {
      changed_.wait(lock);
    } else if (Clock::now() < kept_until_) {
      changed_.wait_until(lock, kept_until_);
    } else {
      break;
    }
  }
  waiting_to_sample_ = false;
  if (trainer_turns_ > 0) {
    sampler_allowance_ = trainer_time_ / trainer_turns_ * std::min(trainer_turns_, runs_);
  }
  trainer_turns_ = 0;
  trainer_time_ = {};
  kept_until_ = {};
  holder_ = Holder::kSampler;
  began_ = Clock::now();
  return Turn(this);
}

bool DeviceTurns::SamplerIsOverdue() const {
  const std::lock_guard lock(mutex_);
  return runs_ > 1 && holder_ == Holder::kSampler && waiting_to_train_ > 0 &&
         Clock::now() - began_ >= sampler_allowance_;
}

void DeviceTurns::EndTurn() {
  const std::lock_guard lock(mutex_);
  if (holder_ == Holder::kTrainer) {
    const Clock::time_point now = Clock::now();
    ++trainer_turns_;
    trainer_time_ += now - began_;
    kept_until_ =
        now + std::clamp<Clock::duration>((now - began_) / kKeptPart, kLeastKept, kMostKept);
  }
  holder_ = Holder::kNone;
  changed_.notify_all();
}

}  // namespace hone
