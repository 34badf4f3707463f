#include "cli/run/supervisor.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <variant>

#include "cli/run/local_services.h"
#include "cli/run/progress.h"
#include "cli/run/run_client.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/service/mailbox.h"
#include "common/service/stop_signal.h"

namespace hone {
namespace {

// After a worker's exit, the orchestrator has this long to end the run by itself.
constexpr double kVerdictSeconds = 1;
// After the run's end, the services have this long to exit by themselves.
constexpr double kExitSeconds = 3;
// An orchestrator that is stopping the run is asked this often whether it still answers.
constexpr double kProbeSeconds = 5;

struct StopSignal {};
struct WatchClosed {};
struct ServiceExited {
  std::string name;
};
using Event = std::variant<v1::Run, StopSignal, WatchClosed, ServiceExited>;

bool IsReplica(const std::string& service) { return service.starts_with(kReplicaPrefix); }

class Supervisor {
 public:
  Supervisor(const v1::RunSpec& spec, bool trains, Mailbox<Event>& events)
      : spec_(spec),
        folder_(spec.output_dir()),
        events_(events),
        progress_(spec, trains),
        services_(spec, [&events](const std::string& name) { events.Push(ServiceExited{name}); }) {}

  LocalRunOutcome Run(const LocalOptions& options) {
    const absl::StatusOr<Address> address = services_.Start(options);
    if (address.ok()) Follow(*address);
    services_.KillAll();
    progress_.Finish();
    folder_.RemoveWorkInProgress();
    if (address.ok() && !run_.has_end_time()) CatchUpFromTrace();
    LocalRunOutcome outcome{address.ok() ? Verdict() : address.status(), run_};
    for (const LocalService& service : services_.all()) {
      outcome.peak_memory_bytes += service.process->peak_memory_bytes();
    }
    return outcome;
  }

 private:
  void Follow(const Address& orchestrator) {
    const std::unique_ptr<RunClient> client = RunClient::Watch(
        orchestrator, spec_.name(), [this](v1::Run run) { events_.Push(std::move(run)); },
        [this] { events_.Push(WatchClosed{}); });
    while (stop_signals_ < 2 && !(watch_closed_ && exited_.size() == services_.all().size())) {
      const double wait = alarm_ ? *alarm_ - clock_.seconds() : HUGE_VAL;
      if (std::optional<Event> event = events_.Pop(absl::Seconds(wait))) {
        std::visit([this](auto& what) { On(what); }, *event);
      } else if (watch_closed_) {
        return;
      } else {
        cancelled_ = true;
        // Its own end also makes the call fail, and then the watch is about to close.
        if (absl::IsDeadlineExceeded(client->Cancel())) return;
        alarm_ = clock_.seconds() + kProbeSeconds;
      }
    }
  }

  void On(const v1::Run& run) {
    run_ = run;
    progress_.Show(run);
  }

  void On(StopSignal) {
    if (++stop_signals_ > 1 || watch_closed_) return;
    progress_.Say("stopping, and saving the weights trained so far; Ctrl-C again stops at once");
    alarm_ = clock_.seconds();
  }

  void On(WatchClosed) {
    watch_closed_ = true;
    alarm_ = clock_.seconds() + kExitSeconds;
  }

  void On(const ServiceExited& exit) {
    exited_.push_back(exit.name);
    if (alarm_) return;
    if (IsReplica(exit.name) &&
        std::ranges::count_if(exited_, IsReplica) < spec_.rollout().replicas()) {
      return ReportLostReplica(*services_.Find(exit.name));
    }
    first_to_exit_ = exit.name;
    alarm_ = clock_.seconds() + kVerdictSeconds;
  }

  void ReportLostReplica(const LocalService& replica) {
    replica.process->Kill();
    // Status 0 is how it leaves a finished run, and 2 ends the run with the cause.
    if (replica.process->exit_code() == 0 || replica.process->exit_code() == 2) return;
    progress_.Say(absl::StrCat("warning: ", Blame(replica, "").message()));
  }

  // The run may have ended well while this process was suspended.
  void CatchUpFromTrace() {
    const absl::StatusOr<Trace> trace = ReadTrace(folder_.trace());
    if (!trace.ok() || trace->state != v1::RUN_STATE_SUCCEEDED) return;
    run_.set_state(trace->state);
    run_.set_result_path(folder_.result(spec_).string());
    if (trace->evaluations.empty()) return;
    *run_.mutable_first_evaluation() = trace->evaluations.front();
    *run_.mutable_last_evaluation() = trace->evaluations.back();
  }

  // How a service ended, if that was not our doing, and the end of its log.
  absl::Status Blame(const LocalService& service, std::string_view cause) const {
    std::string message(cause);
    if (std::ranges::count(exited_, service.name) > 0) {
      absl::StrAppend(&message, message.empty() ? "" : "\n", "the service '", service.name, "' ",
                      service.process->DescribeExit());
    }
    return absl::InternalError(message + LocalServices::LogTail(service));
  }

  absl::Status Verdict() const {
    if (run_.state() == v1::RUN_STATE_SUCCEEDED) return absl::OkStatus();
    if (!run_.has_end_time()) {
      if (stop_signals_ > 1)
        return absl::AbortedError("stopped at once; the steps since the last checkpoint are lost");
      const LocalService& orchestrator = *services_.Find(kOrchestratorName);
      const bool exited = std::ranges::count(exited_, orchestrator.name) > 0;
      const absl::Status lost =
          Blame(orchestrator, exited ? "" : "the orchestrator does not answer");
      return orchestrator.process->exit_code() == 2 ? BadInput(lost.message()) : lost;
    }
    if (run_.has_error()) {
      if (run_.error().bad_input()) return BadInput(run_.error().message());
      const LocalService* culprit = services_.Find(run_.error().worker());
      return culprit != nullptr ? Blame(*culprit, run_.error().message())
                                : absl::InternalError(run_.error().message());
    }
    if (cancelled_ && !first_to_exit_.empty()) {
      return Blame(*services_.Find(first_to_exit_), "");
    }
    return absl::OkStatus();
  }

  const v1::RunSpec& spec_;
  const RunFolder folder_;
  Mailbox<Event>& events_;
  Progress progress_;
  LocalServices services_;
  Stopwatch clock_;
  std::optional<double> alarm_;  // when to cancel the run or, once the watch has closed, to give up
  v1::Run run_;
  int stop_signals_ = 0;
  bool watch_closed_ = false;
  bool cancelled_ = false;
  std::vector<std::string> exited_;
  std::string first_to_exit_;  // empty if the run was already stopping
};

}  // namespace

LocalRunOutcome RunLocally(const v1::RunSpec& spec, const LocalOptions& options) {
  auto& events = *new Mailbox<Event>;  // the signal thread outlives this call
  OnStopSignal([&events] { events.Push(StopSignal{}); });
  // A closed pipe, as in `hone run ... 2>&1 | head`, must not cost the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if it was inherited as ignored, exit statuses would be lost
  return Supervisor(spec, !options.evaluate, events).Run(options);
}

}  // namespace hone
