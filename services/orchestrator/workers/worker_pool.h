// The workers that hold a lease, and the streams to them. Thread-safe, and free of gRPC.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/stopwatch.h"
#include "common/service/metrics.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// The sending half of a worker's stream. Neither call blocks or calls back into the pool.
class CommandStream {
 public:
  virtual ~CommandStream() = default;
  virtual void Send(v1::WorkerCommand command) = 0;
  virtual void Close(const absl::Status& status) = 0;
};

struct Worker {
  int64_t lease = 0;
  v1::WorkerRole role = v1::WORKER_ROLE_UNSPECIFIED;
  std::string name;

  // As in "the rollout server 'rollout-1'".
  std::string Describe() const;
};

// A worker's last news is always a `failure`: its own, or the pool's when the worker is lost.
struct WorkerNews {
  Worker worker;
  v1::WorkerEvent event;
};

class WorkerPool {
 public:
  // Each worker is sent `load` as soon as its stream opens. `on_news` must not block.
  WorkerPool(v1::LoadRun load, double lease_seconds, Metrics& metrics,
             std::function<void(WorkerNews)> on_news);

  // From the workers.
  absl::StatusOr<v1::RegisterResponse> Register(const v1::RegisterRequest& request);
  absl::Status Heartbeat(int64_t lease);
  absl::Status Attach(int64_t lease, std::shared_ptr<CommandStream> stream);
  void Deliver(int64_t lease, v1::WorkerEvent event);
  void Disconnect(int64_t lease);

  // From the run. A command for a worker that is gone is dropped.
  void Send(int64_t lease, v1::WorkerCommand command);
  void ExpireLeases();
  bool Has(v1::WorkerRole role) const;
  bool HasEverHad(v1::WorkerRole role) const;
  // Ends every stream cleanly, and admits no more workers.
  void Close();

 private:
  struct Member {
    Worker worker;
    Stopwatch since_heartbeat;
    std::shared_ptr<CommandStream> stream;
  };

  // These need the mutex held.
  int64_t Count(v1::WorkerRole role) const;
  void SendTo(const Member& member, v1::WorkerCommand command) const;
  void Remove(int64_t lease, v1::WorkerFailure why);
  void UpdateGauges();

  const v1::LoadRun load_;
  const double lease_seconds_;
  const std::function<void(WorkerNews)> on_news_;
  prometheus::Gauge& trainers_;
  prometheus::Gauge& rollout_servers_;
  prometheus::Counter& workers_lost_;

  mutable std::mutex mutex_;
  std::map<int64_t, Member> members_;  // by lease
  std::set<v1::WorkerRole> roles_seen_;
  int64_t last_lease_ = 0;
  bool closed_ = false;
};

}  // namespace hone
