// Turns SIGINT, SIGTERM and SIGHUP into an ordinary call.
#pragma once

#include <functional>

namespace hone {

// Calls `handler` on a thread of its own for each signal, until the process ends. Call it once.
// SIGHUP stays ignored under nohup, and counts only as the first signal: one hangup may send two.
void OnStopSignal(std::function<void()> handler);

// For the thread that is about to exec. A signal that has come, or that another thread takes from
// now on, exits with status 0. Any other waits for the new program's OnStopSignal.
void HoldStopSignals();

}  // namespace hone
