// The public view of a run, shared between the thread that drives it and those that watch it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "hone/v1/runs.pb.h"

namespace hone {

// As a run is at its very start.
v1::Run NewRun(const std::string& run_id, v1::RunState state);

// Lists the first of them.
void SetWorkers(const std::vector<std::string>& names, v1::Run& run);

class RunStatus {
 public:
  explicit RunStatus(v1::Run run) { history_.push_back(std::move(run)); }

  v1::Run Get() const;
  void Update(absl::FunctionRef<void(v1::Run&)> change);

  // The revision after `seen`, which it advances, or nothing if none comes within `wait`. With
  // `seen` empty it is the current one. A watcher that falls far behind misses some.
  std::optional<v1::Run> Next(std::optional<int64_t>& seen, absl::Duration wait) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<v1::Run> history_;
  int64_t revision_ = 0;  // of the history's last entry
};

}  // namespace hone
