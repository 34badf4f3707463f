// Takes commands from the link as they come, so that the metrics show them while a step runs.
#pragma once

#include <thread>

#include "common/service/mailbox.h"
#include "common/service/worker_link.h"
#include "services/trainer/publish/weight_senders.h"
#include "services/trainer/trainer_metrics.h"

namespace hone {

class CommandQueue {
 public:
  // All must outlive it. `senders` take their commands at once, out of turn.
  CommandQueue(WorkerLink& link, TrainerMetrics& metrics, WeightSenders& senders);

  // Waits for a command, or for the end of the link, which has its own deadlines.
  absl::StatusOr<v1::WorkerCommand> Next();

 private:
  Mailbox<absl::StatusOr<v1::WorkerCommand>> commands_;
  std::jthread reader_;
};

}  // namespace hone
