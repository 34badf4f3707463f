#include "services/orchestrator/runs/run_status.h"

#include <algorithm>

#include "google/protobuf/util/time_util.h"

namespace hone {
namespace {

constexpr size_t kRevisionsKept = 256;
constexpr int kWorkersListed = 64;

}  // namespace

v1::Run NewRun(const std::string& run_id, v1::RunState state) {
  v1::Run run;
  run.set_name("runs/" + run_id);
  run.set_state(state);
  *run.mutable_create_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return run;
}

void SetWorkers(const std::vector<std::string>& names, v1::Run& run) {
  run.clear_workers();
  for (const std::string& name : names) {
    if (run.workers_size() < kWorkersListed && std::ranges::count(run.workers(), name) == 0)
      run.add_workers(name);
  }
}

v1::Run RunStatus::Get() const {
  const std::lock_guard lock(mutex_);
  return history_.back();
}

void RunStatus::Update(absl::FunctionRef<void(v1::Run&)> change) {
  const std::lock_guard lock(mutex_);
  change(history_.emplace_back(history_.back()));
  if (history_.size() > kRevisionsKept) history_.pop_front();
  ++revision_;
  changed_.notify_all();
}

std::optional<v1::Run> RunStatus::Next(std::optional<int64_t>& seen, absl::Duration wait) const {
  std::unique_lock lock(mutex_);
  if (!seen) seen = revision_ - 1;
  if (!changed_.wait_for(lock, absl::ToChronoNanoseconds(wait),
                         [&] { return revision_ > *seen; })) {
    return std::nullopt;
  }
  const int64_t oldest = revision_ + 1 - std::ssize(history_);
  seen = std::max(*seen + 1, oldest);
  return history_[*seen - oldest];
}

}  // namespace hone
