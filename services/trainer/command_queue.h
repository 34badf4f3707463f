// Takes commands from the link as they come, so that the metrics show them while a step runs.
#pragma once

#include <thread>

#include "common/service/mailbox.h"
#include "common/service/worker_link.h"
#include "services/trainer/trainer_metrics.h"

namespace hone {

class CommandQueue {
 public:
  // Both must outlive it.
  CommandQueue(WorkerLink& link, TrainerMetrics& metrics);

  // Waits for a command, or for the end of the link, which has its own deadlines.
  absl::StatusOr<v1::WorkerCommand> Next();

 private:
  Mailbox<absl::StatusOr<v1::WorkerCommand>> commands_;
  std::jthread reader_;
};

}  // namespace hone
