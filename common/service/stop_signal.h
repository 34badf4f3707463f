// Turns SIGINT, SIGTERM and SIGHUP into an ordinary call.
#pragma once

#include <functional>

namespace hone {

// Calls `handler` on a thread of its own for each signal, until the process ends. Call it once.
// SIGHUP stays ignored under nohup, and counts only as the first signal: one hangup may send two.
void OnStopSignal(std::function<void()> handler);

}  // namespace hone
