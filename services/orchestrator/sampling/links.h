// How the one thread that runs a loop reaches workers and the user's code, and hears back.
#pragma once

#include <cstdint>
#include <functional>

#include "hone/v1/workers.pb.h"
#include "services/orchestrator/rewards/environments.h"
#include "services/orchestrator/rewards/judge.h"

namespace hone {

// Queues a command for the worker that holds a lease. It never blocks.
using SendCommand = std::function<void(int64_t worker, v1::WorkerCommand)>;

// Work for the loop's thread. An error ends the run.
using Callback = std::function<absl::Status()>;

struct Links {
  SendCommand send;
  std::function<void(Callback)> post;  // from any thread; the call comes later
  Judge& judge;
  Environments& environments;
};

}  // namespace hone
