#include "common/service/worker_main.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "common/base/status.h"
#include "common/service/flags.h"
#include "common/service/grpc_worker_link.h"
#include "common/service/log.h"
#include "common/service/mailbox.h"
#include "common/service/server.h"
#include "common/service/stop_signal.h"

namespace hone {
namespace {

// After a signal, how long the orchestrator has to begin ending the run, and then to export it.
constexpr absl::Duration kNoticeWait = absl::Seconds(3);
constexpr absl::Duration kExportWait = absl::Minutes(15);

// Why the process should exit. The first one wins.
struct Ending {
  absl::Status status;
  ConnectedLink* report_to = nullptr;  // set for a service's own failure
  bool signal = false;
};

// systemd and Slurm signal every process at once, and the orchestrator needs its workers to end the
// run well. A second signal cuts the wait short.
Ending Linger(Mailbox<Ending>& endings, const std::atomic<ConnectedLink*>& trainer_link) {
  if (std::optional<Ending> ending = endings.Pop(kNoticeWait)) return *ending;
  const ConnectedLink* link = trainer_link;
  if (link == nullptr || !link->export_requested()) return {};
  LogInfo("exporting the weights first; another signal stops at once");
  return endings.Pop(kExportWait).value_or(Ending{});
}

absl::Status Serve(const HostedService& service, WorkerLink& link, Metrics& metrics) {
  try {
    return service.serve(link, metrics);
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

// Threads may be deep in a kernel, so nothing is joined or destroyed.
[[noreturn]] void Exit(const Ending& ending) {
  if (!ending.status.ok()) LogError(ending.status.message());
  if (ending.report_to != nullptr) ending.report_to->ReportFailure(ending.status);
  std::fflush(nullptr);
  std::quick_exit(ExitCode(ending.status));
}

}  // namespace

int WorkerMain(int argc, char** argv, const std::string& program,
               const std::vector<HostedService>& services) {
  std::string orchestrator_flag;
  std::string name = absl::StrCat(program, "-", getpid());
  const ServiceFlags flags = ParseServiceFlags(
      argc, argv, program,
      {{"--orchestrator", "The orchestrator's HOST:PORT", &orchestrator_flag, /*required=*/true},
       {"--name", "What the orchestrator's logs and errors call this worker", &name}});
  StartLogging(program, flags.log);
  const absl::StatusOr<Address> orchestrator = ParseAddress(orchestrator_flag, flags.allows_remote);
  if (!orchestrator.ok()) Exit({WithContext(orchestrator.status(), "--orchestrator")});

  Mailbox<Ending> endings;
  OnStopSignal([&] {
    LogInfo("stopping on a signal");
    endings.Push({.signal = true});
  });
  Metrics metrics;
  const auto server = ServiceServer::Start(flags, metrics, {});
  if (!server.ok()) Exit({server.status()});

  std::atomic<size_t> open_links = services.size();
  const auto on_link_end = [&](const absl::Status& status) {
    if (!absl::IsOutOfRange(status)) {
      endings.Push({status});
    } else if (--open_links == 0) {
      LogInfo("stopping: ", status.message());
      endings.Push({});
    }
  };
  std::atomic<bool> registered = false;
  std::atomic<ConnectedLink*> trainer_link = nullptr;
  const auto host = [&](const HostedService& service, std::unique_ptr<ConnectedLink>& link) {
    v1::RegisterRequest request;
    request.set_role(service.role);
    request.set_name(name);
    request.set_address((*server)->address().ToString());
    auto connected = ConnectToOrchestrator(*orchestrator, flags.credentials, request, on_link_end);
    if (!connected.ok()) return endings.Push({connected.status()});
    link = *std::move(connected);
    registered = true;
    if (service.role == v1::WORKER_ROLE_TRAINER) trainer_link = link.get();
    const absl::Status status = Serve(service, *link, metrics);
    // The link ends cleanly with this code, but a file that is too large gives it too.
    const bool ended = absl::IsOutOfRange(status) && link->has_ended();
    if (!status.ok() && !ended) endings.Push({status, link.get()});
  };
  std::vector<std::unique_ptr<ConnectedLink>> links(services.size());
  for (size_t i = 0; i < services.size(); ++i) {
    std::thread(host, std::cref(services[i]), std::ref(links[i])).detach();
  }
  const Ending ending = *endings.Pop(absl::InfiniteDuration());
  Exit(ending.signal && registered ? Linger(endings, trainer_link) : ending);
}

}  // namespace hone
