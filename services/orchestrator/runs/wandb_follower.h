// The process that sends a run's trace to Weights & Biases. Nothing that it does can stop the run.
#pragma once

#include <functional>
#include <string>
#include <thread>

#include "hone/v1/spec.pb.h"

namespace hone {

// Destroying it waits a while for the rest of the trace to be sent.
class WandbFollower {
 public:
  // `warn` is called on another thread too.
  WandbFollower(const v1::RunSpec& spec, std::function<void(std::string)> warn);

 private:
  std::jthread watcher_;
};

}  // namespace hone
