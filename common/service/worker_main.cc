#include "common/service/worker_main.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "common/base/status.h"
#include "common/service/flags.h"
#include "common/service/log.h"
#include "common/service/restart.h"
#include "common/service/server.h"
#include "common/service/stop_signal.h"
#include "common/service/worker_threads.h"

namespace hone {
namespace {

constexpr double kDefaultReconnectSeconds = 600;

// Threads may be deep in a kernel, so nothing is joined or destroyed.
[[noreturn]] void Exit(const absl::Status& status, ConnectedLink* report_to = nullptr) {
  if (!status.ok()) LogError(status.message());
  if (report_to != nullptr) report_to->ReportFailure(status);
  std::fflush(nullptr);
  std::quick_exit(ExitCode(status));
}

// On the ports of the last life, unless another program has taken one since.
absl::StatusOr<std::unique_ptr<ServiceServer>> StartServer(const ServiceFlags& flags,
                                                           const Life& life, Metrics& metrics) {
  if (life.restarts > 0) {
    ServiceFlags same = flags;
    same.listen.port = life.grpc_port;
    same.metrics_listen.port = life.metrics_port;
    if (auto server = ServiceServer::Start(same, metrics, {}); server.ok()) return server;
  }
  return ServiceServer::Start(flags, metrics, {});
}

std::string RandomWord() {
  std::random_device entropy;
  return absl::StrCat(absl::Hex(std::uniform_int_distribution<uint64_t>()(entropy)));
}

}  // namespace

int WorkerMain(int argc, char** argv, const std::string& program,
               const std::vector<HostedService>& services) {
  Life life = BeginLife(argv);
  std::string orchestrator_flag;
  std::string name = absl::StrCat(program, "-", getpid());
  std::optional<double> reconnect_flag;
  const ServiceFlags flags = ParseServiceFlags(
      argc, argv, program,
      {{"--orchestrator", "The orchestrator's HOST:PORT", &orchestrator_flag, /*required=*/true},
       {"--name", "What the orchestrator's logs and errors call this worker", &name},
       {"--reconnect-seconds",
        "How long to wait for the orchestrator. Default: 600, but 60 at first. 0 exits on losing "
        "it",
        &reconnect_flag}});
  StartLogging(program, flags.log);
  const absl::StatusOr<Address> orchestrator = ParseAddress(orchestrator_flag, flags.allows_remote);
  if (!orchestrator.ok()) Exit(WithContext(orchestrator.status(), "--orchestrator"));

  Metrics metrics;
  metrics.Counter("hone_worker_restarts_total", "Times that it lost its lease and started again.")
      .Increment(life.restarts);
  WorkerThreads threads(metrics);
  OnStopSignal([&] { threads.OnSignal(); });
  const auto server = StartServer(flags, life, metrics);
  if (!server.ok()) Exit(server.status());
  life.grpc_port = (*server)->address().port;
  life.metrics_port = (*server)->metrics_address().port;

  const double reconnect_seconds = reconnect_flag.value_or(kDefaultReconnectSeconds);
  WorkerThreads::Dialling dialling = {*orchestrator, flags.credentials};
  if (life.restarts > 0 || reconnect_flag > 0) dialling.patience = absl::Seconds(reconnect_seconds);
  dialling.request.set_name(name);
  dialling.request.set_address((*server)->address().ToString());
  if (services.size() > 1) dialling.request.set_host(RandomWord());

  const WorkerThreads::Ending ending = threads.Run(services, dialling);
  if (!ending.lost_link || reconnect_seconds == 0) Exit(ending.status, ending.report_to);
  LogWarning(ending.status.message(), "; starting again");
  Exit(Restart(argv, life));
}

}  // namespace hone
