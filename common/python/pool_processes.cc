// The part of PythonPool that starts and stops processes.
#include <algorithm>
#include <limits>

#include "absl/memory/memory.h"
#include "absl/time/clock.h"
#include "common/base/machine.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/python/process_tree.h"
#include "common/python/python_pool.h"

namespace hone {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(2);
constexpr double kSecondsToExit = 3;
constexpr int kMostFailedStarts = 3;
constexpr int kLooksToBeSure = 3;
// A worker is asleep around any call, and for longer while many answers wait to be read.
constexpr double kShortestSleepSeconds = 0.1;

}  // namespace

absl::StatusOr<std::unique_ptr<PythonPool>> PythonPool::Start(const v1::RunSpec& spec,
                                                              PythonPoolOptions options) {
  auto pool = absl::WrapUnique(new PythonPool);
  pool->launch_ = {{spec.env_vars().begin(), spec.env_vars().end()}, options.foreground};
  HONE_ASSIGN_OR_RETURN(
      pool->folder_, MakePoolFolder(ManifestText(spec.python(), options.code, options.foreground)));
  pool->options_ = std::move(options);
  HONE_RETURN_IF_ERROR(pool->AddWorker());
  return pool;
}

absl::Status PythonPool::AwaitImports() {
  PoolWorker& worker = workers_.begin()->second;
  std::optional<absl::StatusOr<Json>> report;
  while (!(report = worker.process->Report())) absl::SleepFor(kPoll);
  HONE_ASSIGN_OR_RETURN(first_report_, *report);
  start_seconds_ = worker.age.seconds();
  OnReport(workers_.begin()->first, first_report_);
  thread_ = std::thread(&PythonPool::Serve, this);
  return absl::OkStatus();
}

void PythonPool::Stop() {
  if (thread_.joinable()) {
    events_.Push([this] { stopping_ = true; });
    thread_.join();
  }
  for (auto& [number, worker] : workers_) {
    worker.channel = nullptr;
    worker.process->Terminate();
  }
  const Stopwatch waited;
  for (auto& [number, worker] : workers_) {
    while (!worker.process->HasExited() && waited.seconds() < kSecondsToExit) absl::SleepFor(kPoll);
  }
  workers_.clear();
}

absl::Status PythonPool::AddWorker() {
  const int number = next_number_++;
  HONE_ASSIGN_OR_RETURN(auto process, PythonProcess::Start(launch_, *folder_, number));
  workers_[number].process = std::move(process);
  return absl::OkStatus();
}

void PythonPool::WatchProcesses() {
  for (auto next = workers_.begin(); next != workers_.end();) {
    auto& [number, worker] = *next++;  // either branch may remove it
    if (worker.channel != nullptr) {
      if (worker.process->HasExited()) Retire(number, /*hung=*/false);
    } else if (const auto report = worker.process->Report()) {
      OnReport(number, *report);
    }
  }
}

void PythonPool::OnReport(int number, const absl::StatusOr<Json>& report) {
  if (!report.ok()) {
    workers_.erase(number);
    return OnFailedStart(report.status());
  }
  PoolWorker& worker = workers_.at(number);
  worker.channel = CodeChannel::ToWorker(worker.process->address());
  start_seconds_ = std::min(start_seconds_, worker.age.seconds());
  failed_starts_ = 0;
  if (*report != first_report_ && !std::exchange(source_changed_, true)) {
    options_.warn(
        "the Python source has changed since the run began, and new workers run the new code");
  }
}

// Code that imported once may not again, as when it takes most of a GPU or has been edited.
void PythonPool::OnFailedStart(const absl::Status& status) {
  if (!workers_.empty()) {
    const int limit = static_cast<int>(workers_.size());
    if (std::exchange(options_.max_workers, limit) <= limit || failed_starts_++ > 0) return;
    return options_.warn(absl::StrCat("another Python worker could not start, so no more will: ",
                                      Printable(status.message())));
  }
  if (++failed_starts_ < kMostFailedStarts) return;
  const absl::Status broken = absl::AbortedError(
      absl::StrCat("no Python worker is left, and none can start: ", Printable(status.message())));
  for (const Lane lane : kLanes) {
    while (!waiting_.lanes[lane].empty()) waiting_.Take(lane).done(broken);
  }
}

// As if the workers were asleep and memory had no end.
PoolLoad PythonPool::CountLoad() const {
  static const int cores = UsableCores();
  PoolLoad load{.workers = static_cast<int>(workers_.size()),
                .waiting = static_cast<int64_t>(waiting_.size()),
                .start_seconds = start_seconds_,
                .computing = false,
                .cores = cores,
                .available_bytes = std::numeric_limits<int64_t>::max()};
  double youngest = std::numeric_limits<double>::infinity();
  for (const auto& [number, worker] : workers_) {
    load.starting += worker.channel == nullptr ? 1 : 0;
    load.waiting += static_cast<int64_t>(worker.pinned.size());
    if (worker.running.empty()) continue;
    ++load.busy;
    youngest = std::min(youngest, worker.running.begin()->second.age.seconds());
  }
  load.call_seconds = load.busy == 0 ? 0 : std::max(call_seconds_, youngest);
  return load;
}

void PythonPool::Grow() {
  if (workers_.empty() ? waiting_.size() == 0 : std::ssize(workers_) >= options_.max_workers)
    return;
  if (!workers_.empty()) {
    PoolLoad load = CountLoad();
    if (!ShouldGrow(load)) return;  // so /proc need not be read
    int asleep = 0;
    for (const auto& [number, worker] : workers_) {
      if (worker.running.empty()) continue;
      const TreeUsage usage = MeasureTree(worker.process->pid());
      const double age = worker.running.begin()->second.age.seconds();
      asleep += !usage.computing && age > kShortestSleepSeconds ? 1 : 0;
      load.worker_bytes = std::max(load.worker_bytes, usage.resident_bytes);
    }
    // One look may catch a worker whose answer is still on its way here.
    looks_asleep_ = 2 * asleep >= load.busy ? looks_asleep_ + 1 : 0;
    load.computing = looks_asleep_ < kLooksToBeSure;
    load.available_bytes = AvailableMemoryBytes();
    if (!ShouldGrow(load)) return;
  }
  if (const absl::Status status = AddWorker(); !status.ok()) OnFailedStart(status);
}

}  // namespace hone
