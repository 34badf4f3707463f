// Sends each run's published weights when the orchestrator asks, whatever the trainer is doing.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/service/metrics.h"
#include "common/service/worker_link.h"

namespace hone {

class WeightPublisher;

// Thread-safe. No call waits for a transfer or a peer.
class WeightSenders {
 public:
  // Both must last as long as the process.
  WeightSenders(WorkerLink& link, Metrics& metrics);
  ~WeightSenders();

  // On the first rank, before the run publishes. For a broadcast it opens the meeting point.
  absl::Status Add(const RunKey& run, const WeightPublisher& publisher, int32_t tenants);
  // Calls off its transfers.
  void Remove(const RunKey& run);

  // False if the command is not one for the senders.
  bool Take(const v1::WorkerCommand& command);

 private:
  struct Sender;

  void Broadcast(const RunKey& run, Sender& sender, const v1::SendWeights& request);
  void Write(const RunKey& run, Sender& sender, int64_t transfer);

  WorkerLink& link_;
  prometheus::Counter& groups_;
  prometheus::Counter& broadcast_bytes_;
  prometheus::Counter& snapshots_;

  std::mutex mutex_;
  std::map<RunKey, std::unique_ptr<Sender>> senders_;
};

}  // namespace hone
