// A worker as a run knows it, and what the run hears of it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "hone/v1/workers.pb.h"

namespace hone {

struct Worker {
  int64_t lease = 0;
  v1::WorkerRole role = v1::WORKER_ROLE_UNSPECIFIED;
  std::string name;
  int32_t rank = 0;
  int32_t ranks = 1;

  bool trains() const { return role == v1::WORKER_ROLE_TRAINER; }
  std::string Describe() const {
    return absl::StrCat(trains() ? "the trainer '" : "the rollout server '", name, "'",
                        ranks > 1 ? absl::StrCat(" (rank ", rank, " of ", ranks, ")") : "");
  }
};

struct WorkerNews {
  enum class Kind : uint8_t {
    kJoined,  // and has been sent LoadRun
    kEvent,
    kReleased,  // it has gone to other runs
    kLost,      // with a `failure`: its own, or the pool's
  };

  Kind kind;
  Worker worker;  // for any rank of a trainer, its own name and rank with the lease of rank 0
  v1::WorkerEvent event;
  bool suspected = false;  // this run's work may be what it was lost to
  bool shared = false;     // or another run's
};

}  // namespace hone
