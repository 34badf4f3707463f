// Turns SIGINT and SIGTERM into an ordinary call.
#pragma once

#include <functional>

namespace hone {

// Calls `handler` on a thread of its own for each signal, until the process ends. Call it once.
void OnStopSignal(std::function<void()> handler);

}  // namespace hone
