// One way for weights to reach rollout servers. It decides who is sent what, and when.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/base/stopwatch.h"
#include "services/orchestrator/sampling/links.h"

namespace hone {

inline constexpr int64_t kNoStep = -1;

// What the relay knows, and a route goes by.
struct RelayState {
  struct Server {
    std::string name;        // as in "the rollout server 'a'"
    int64_t step = kNoStep;  // of the trainer's weights that it serves
    bool has_base = false;   // for a delta
    Stopwatch waiting;       // while it is behind: since it fell so, or last got on
    std::string trouble;     // since then, the latest
    std::optional<uint64_t> unchecked_hash;
  };

  int64_t step() const { return latest ? latest->version().step() : kNoStep; }
  bool IsBehind(int64_t server) const { return servers.at(server).step < step(); }

  SendCommand send;
  int64_t trainer = 0;
  std::map<int64_t, Server> servers;
  std::optional<v1::PublishedWeights> latest;
  int64_t last_transfer = 0;
};

// Each call comes after the state has changed, and is followed by Advance.
class WeightRoute {
 public:
  virtual ~WeightRoute() = default;

  virtual void OnPublished() {}
  virtual void OnRemoved(int64_t server) = 0;
  // An error from either ends the run.
  virtual absl::Status OnUpdated(int64_t server, const v1::WeightsUpdated& reply) = 0;
  virtual absl::Status OnSent(const v1::WeightsSent& reply) = 0;
  // Sends what is due. It is also called as time passes.
  virtual void Advance() = 0;
};

}  // namespace hone
