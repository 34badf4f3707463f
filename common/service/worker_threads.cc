#include "common/service/worker_threads.h"

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

#include "common/service/log.h"

namespace hone {
namespace {

// systemd and Slurm signal every process at once, in no order. The orchestrator must hear of its
// own signal first, or it would let go of the workers that it needs to export the run.
constexpr absl::Duration kNoticeWait = absl::Seconds(3);
constexpr absl::Duration kDrainWait = absl::Minutes(15);

absl::Status Serve(const HostedService& service, WorkerLink& link, Metrics& metrics) {
  try {
    return service.serve(link, metrics);
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

void WorkerThreads::OnSignal() {
  events_.Push([this] {
    LogInfo("stopping on a signal");
    if (since_signal_) ending_ = Ending{};
    since_signal_.emplace();
    stopping_ = true;
  });
}

WorkerThreads::Ending WorkerThreads::Run(const std::vector<HostedService>& services,
                                         const Dialling& dialling) {
  slots_.resize(services.size());
  for (size_t i = 0; i < services.size(); ++i) {
    std::thread([&, i] { Host(services[i], dialling, slots_[i]); }).detach();
  }
  const auto is_open = [](const Slot& slot) { return slot.link && !slot.ended; };
  while (!ending_) {
    if (stopping_ && std::ranges::none_of(slots_, is_open)) return {};
    const absl::Duration wait = Drain();
    if (wait <= absl::ZeroDuration()) {
      LogWarning("the orchestrator at ", dialling.orchestrator.ToString(),
                 " did not let this worker go within ", absl::FormatDuration(kDrainWait));
      return {};
    }
    if (const auto event = events_.Pop(wait)) (*event)();
  }
  return *ending_;
}

void WorkerThreads::Host(const HostedService& service, const Dialling& dialling, Slot& slot) {
  v1::RegisterRequest request = dialling.request;
  request.set_role(service.role);
  const auto on_end = [this, &slot](const absl::Status& status) {
    events_.Push([this, &slot, status] { OnLinkEnd(slot, status); });
  };
  auto connected = ConnectToOrchestrator(dialling.orchestrator, dialling.credentials, request,
                                         on_end, dialling.patience);
  if (!connected.ok()) {
    return events_.Push([this, status = connected.status()] {
      if (!stopping_) ending_ = Ending{status};
    });
  }
  const std::shared_ptr<ConnectedLink> link = *std::move(connected);
  events_.Push([&slot, link] { slot.link = link; });
  link->progress().FollowThisThread();
  const absl::Status status = Serve(service, *link, metrics_);
  if (status.ok() || link->has_ended()) return;
  events_.Push([this, status, link] { ending_ = Ending{status, link.get()}; });
}

void WorkerThreads::OnLinkEnd(Slot& slot, const absl::Status& status) {
  slot.ended = true;
  if (absl::IsOutOfRange(status)) {
    if (!std::exchange(stopping_, true)) LogInfo("stopping: ", status.message());
  } else if (stopping_) {
    LogWarning(status.message());
  } else {
    ending_ = Ending{.status = status, .lost_link = true};
  }
}

absl::Duration WorkerThreads::Drain() {
  if (!since_signal_) return absl::InfiniteDuration();
  const absl::Duration waited = absl::Seconds(since_signal_->seconds());
  if (waited < kNoticeWait) return kNoticeWait - waited;
  for (Slot& slot : slots_) {
    if (!slot.link || slot.ended || std::exchange(slot.draining, true)) continue;
    LogInfo("draining lease ", slot.link->lease_epoch(), "; another signal stops at once");
    // A send may wait, and this thread must hear that signal.
    std::thread([link = slot.link] {
      v1::WorkerEvent event;
      event.mutable_draining();
      link->Send({}, std::move(event)).IgnoreError();
    }).detach();
  }
  return kDrainWait - waited;
}

}  // namespace hone
