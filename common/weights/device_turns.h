// Shares a CPU's cores in time between a trainer and a rollout service. It touches no tensors.
//
// With several runs, the trainer may have a turn for each before the sampler has one. Their new
// weights then come together, and so their sequences decode together. The sampler in return may
// keep its turn for as long as those took.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

namespace hone {

// Thread-safe. The thread that it waits for has a deadline for its progress.
class DeviceTurns {
 public:
  struct End {
    void operator()(DeviceTurns* turns) const { turns->EndTurn(); }
  };
  // Resetting it ends the turn.
  using Turn = std::unique_ptr<DeviceTurns, End>;

  void SetRuns(int64_t runs);

  Turn TakeToTrain();
  Turn TakeToSample();
  // Whether the sampler should end its turn though it has work left. With one run, never.
  bool SamplerIsOverdue() const;

 private:
  using Clock = std::chrono::steady_clock;
  enum class Holder : uint8_t { kNone, kTrainer, kSampler };

  void EndTurn();
  bool TrainerHasHadItsTurns() const { return trainer_turns_ >= runs_; }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  int64_t runs_ = 1;
  Holder holder_ = Holder::kNone;
  Clock::time_point began_;
  int32_t waiting_to_train_ = 0;
  bool waiting_to_sample_ = false;

  // Since the sampler's last turn.
  int64_t trainer_turns_ = 0;
  Clock::duration trainer_time_{};
  // Between two batches the trainer publishes weights, and the turn is kept for it until then.
  Clock::time_point kept_until_;
  Clock::duration sampler_allowance_{};
};

}  // namespace hone
