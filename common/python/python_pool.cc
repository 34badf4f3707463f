// The pool's calls. pool_processes.cc has the starting and stopping of its processes.
#include "common/python/python_pool.h"

#include <algorithm>
#include <tuple>

namespace hone {

void PythonPool::Submit(CodeCall call) {
  events_.Push([this, call = std::move(call)]() mutable { Enqueue(std::move(call)); });
}

void PythonPool::Serve() {
  constexpr double kWatchSeconds = 0.01;
  for (Stopwatch unwatched; !stopping_;) {
    const bool idle = waiting_.size() == 0 && std::ranges::all_of(workers_, [](const auto& entry) {
                        return entry.second.channel != nullptr && entry.second.running.empty();
                      });
    const auto event = events_.Pop(idle ? absl::InfiniteDuration() : absl::Seconds(kWatchSeconds));
    if (unwatched.seconds() >= kWatchSeconds) {
      WatchProcesses();
      Dispatch();
      Grow();
      unwatched = Stopwatch();
    }
    if (event) (*event)();
    Dispatch();
  }
}

void PythonPool::Enqueue(CodeCall call) {
  if (call.routing.worker == kAnyWorker) return waiting_.Add(std::move(call));
  const auto found = workers_.find(call.routing.worker);
  if (found == workers_.end()) return call.done(Delivery{.displaced = true});
  found->second.pinned.Add(std::move(call));
}

void PythonPool::Dispatch() {
  for (const Lane lane : kLanes) {
    for (auto& [number, worker] : workers_) {
      while (!worker.pinned.lanes[lane].empty() && worker.HasRoom(lane)) {
        Send(number, worker.pinned.Take(lane));
      }
    }
    while (!waiting_.lanes[lane].empty()) {
      // Workers take turns, which spreads the episodes.
      const auto best = std::ranges::min_element(workers_, {}, [lane](const auto& entry) {
        const PoolWorker& worker = entry.second;
        return std::tuple(!worker.HasRoom(lane), worker.running.size(), worker.last_serial);
      });
      if (best == workers_.end() || !best->second.HasRoom(lane)) break;
      Send(best->first, waiting_.Take(lane));
    }
  }
}

void PythonPool::Send(int number, CodeCall call) {
  PoolWorker& worker = workers_.at(number);
  const int64_t serial = worker.last_serial = ++next_serial_;
  worker.channel->Send(call, [this, number, serial](const absl::Status& status) {
    events_.Push([this, number, serial, status] { OnAnswer(number, serial, status); });
  });
  ++worker.running_in[LaneOf(call)];
  worker.running[serial].call = std::move(call);
}

void PythonPool::OnAnswer(int number, int64_t serial, const absl::Status& status) {
  const auto found = workers_.find(number);
  if (found == workers_.end()) return;
  if (absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status)) {
    return Retire(number, /*hung=*/absl::IsDeadlineExceeded(status));
  }
  const auto finished = found->second.running.extract(serial);
  const CodeCall& call = finished.mapped().call;
  --found->second.running_in[LaneOf(call)];
  call_seconds_ += (finished.mapped().age.seconds() - call_seconds_) / 8;
  call.done(Delivery{status.ok() ? v1::Failure() : CallFailure(status, call), number});
}

void PythonPool::Retire(int number, bool hung) {
  PoolWorker worker = std::move(workers_.extract(number).mapped());
  worker.channel->Close();
  const std::string end = hung ? worker.process->DescribeHang() : worker.process->DescribeExit();
  if (worker.running.empty()) options_.warn("between calls, " + end);
  for (auto& [serial, running] : worker.running) {
    CodeCall& call = running.call;
    if (worker.running.size() > 1) {  // any of them may be the cause, so each is tried alone
      call.routing.alone = true;
      call.response->Clear();
      Enqueue(std::move(call));
      continue;
    }
    v1::Failure failure;
    if (hung) {
      failure = CallFailure(absl::DeadlineExceededError("its process was killed" + end), call);
    } else {
      failure.set_message(end);
      failure.set_kind(end.substr(0, end.find('\n')));
    }
    call.done(Delivery{std::move(failure), number});
  }
  for (const Lane lane : kLanes) {
    for (CodeCall& call : worker.pinned.lanes[lane]) Enqueue(std::move(call));
  }
}

}  // namespace hone
