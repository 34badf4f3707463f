// The rollout loop: takes the orchestrator's commands between passes through the model.
#pragma once

#include "common/service/worker_main.h"
#include "common/weights/worker_host.h"

namespace hone {

HostedService RolloutService(WorkerHost& host);

}  // namespace hone
