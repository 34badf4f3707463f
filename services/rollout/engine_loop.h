// One round of an engine's loop, be it a rollout service's or that of `hone serve`.
#pragma once

#include <functional>
#include <memory>

#include "common/service/metrics.h"
#include "services/rollout/api_desk.h"
#include "services/rollout/engine.h"

namespace hone {

// All of it is for the thread that queues the engine's work.
class EngineLoop {
 public:
  // `wake` is called on another thread when the port has work for a loop that may be idle.
  EngineLoop(ServedWeights weights, const EngineOptions& options, int32_t context_tokens,
             std::function<void()> wake, Metrics& metrics);
  ~EngineLoop();

  Engine& engine() { return engine_; }
  // It samples from tenant 0's weights.
  std::shared_ptr<ApiPort> port() const { return desk_; }
  bool idle() const { return engine_.scheduler().idle() && !desk_->has_orders(); }

  // Takes the port's orders, and makes a step. What is for the port goes there.
  Engine::StepResult Step();
  // Step calls it too.
  void NoteCacheUse() { kv_use_.Set(engine_.scheduler().used_share()); }

 private:
  void TakeOrders();
  absl::Status Start(int64_t call, const ApiRequest& request);

  Engine engine_;
  const std::shared_ptr<ApiDesk> desk_;
  prometheus::Counter& sampled_;
  prometheus::Counter& prefilled_;
  prometheus::Counter& preemptions_;
  prometheus::Counter& decodes_;
  prometheus::Counter& shared_decodes_;
  prometheus::Gauge& kv_use_;
};

}  // namespace hone
