#include "services/trainer/command_queue.h"

#include <stop_token>

namespace hone {

CommandQueue::CommandQueue(WorkerLink& link, TrainerMetrics& metrics, WeightSenders& senders)
    : reader_([this, &link, &metrics, &senders](const std::stop_token& stop) {
        const std::stop_callback waker(stop, [&link] { link.Wake(); });
        while (!stop.stop_requested()) {
          auto received = link.Receive(absl::Minutes(1));
          if (!received.ok()) return commands_.Push(received.status());
          if (!received->has_value() || senders.Take(**received)) continue;
          metrics.Arrived(**received);
          commands_.Push(std::move(**received));
        }
      }) {}

absl::StatusOr<v1::WorkerCommand> CommandQueue::Next() {
  return *commands_.Pop(absl::InfiniteDuration());
}

}  // namespace hone
