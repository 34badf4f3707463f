// The train loop: carries out the orchestrator's commands for all its runs, one at a time.
#pragma once

#include "common/service/worker_main.h"
#include "common/weights/worker_host.h"

namespace hone {

HostedService TrainerService(WorkerHost& host);

}  // namespace hone
