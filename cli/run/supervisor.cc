#include "cli/run/supervisor.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <map>
#include <set>
#include <variant>

#include "cli/run/local_services.h"
#include "cli/run/local_workers.h"
#include "cli/run/progress.h"
#include "cli/run/restart_budget.h"
#include "cli/run/roll_call.h"
#include "cli/run/run_client.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/service/mailbox.h"
#include "common/service/stop_signal.h"

namespace hone {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);
// After a worker's exit, the orchestrator has this long to end the run by itself.
constexpr double kVerdictSeconds = 1;
// After the run's end, or its trainer's, the services have this long to exit by themselves.
constexpr double kExitSeconds = 3;

struct StopSignal {};
struct WatchClosed {};
struct OrchestratorSilent {};
struct ServiceExited {
  std::string name;
};
using Event = std::variant<v1::Run, StopSignal, WatchClosed, OrchestratorSilent, ServiceExited>;

bool IsReplica(const std::string& service) { return service.starts_with(kReplicaPrefix); }
bool IsRank(const std::string& service) { return service.starts_with(kRankPrefix); }
bool HostsTrainer(const std::string& service) {
  return service == "trainer" || service == "worker" || IsRank(service);
}

// What is known of one orchestrator and the workers that were started with it.
struct Generation {
  std::set<std::string> exited;
  std::set<std::string> frozen;            // and so killed from here
  std::map<std::string, double> verdicts;  // when to act on each worker's exit
  RollCall roll_call;
  int64_t replicas_given_up = 0;
  bool cancel_sent = false;
  bool watch_closed = false;
  bool silent = false;
  double deadline = HUGE_VAL;
};

class Supervisor {
 public:
  Supervisor(const v1::RunSpec& spec, const LocalOptions& options, Mailbox<Event>& events)
      : spec_(spec),
        folder_(spec.output_dir()),
        options_(options),
        events_(events),
        progress_(spec, !options.evaluate),
        budget_(options.max_restarts),
        services_(spec, [&events](const std::string& name) { events.Push(ServiceExited{name}); }) {}

  LocalRunOutcome Run() {
    absl::Status started = RunGeneration();
    // A program that cannot be run is a failed precondition.
    while (!absl::IsFailedPrecondition(started) && PrepareNextGeneration())
      started = RunGeneration();
    progress_.Finish();
    folder_.RemoveWorkInProgress();
    if (!run_.has_end_time()) CatchUpFromTrace();
    LocalRunOutcome outcome{.status = started.ok() || run_.has_end_time() ? Verdict() : started,
                            .run = run_,
                            .disturbed = lost_a_worker_ || run_.recoveries() > 0};
    for (const LocalService& service : services_.all()) {
      outcome.peak_memory_bytes += service.process->peak_memory_bytes();
    }
    return outcome;
  }

 private:
  // Fails only if the services did not start.
  absl::Status RunGeneration() {
    now_ = {};
    const absl::StatusOr<Address> address = services_.Start(options_);
    if (address.ok()) Follow(*address);
    if (!address.ok()) now_.exited.emplace(kOrchestratorName);
    services_.KillAll();
    // The exits that are left were our doing.
    while (std::optional<Event> event = events_.Pop(absl::ZeroDuration())) {
      if (!std::holds_alternative<ServiceExited>(*event)) Handle(*event);
    }
    return address.status();
  }

  void Follow(const Address& orchestrator) {
    const std::unique_ptr<RunClient> client = RunClient::Watch(
        orchestrator, spec_.name(), options_.recover ? std::optional(last_step_) : std::nullopt,
        {.on_change = [this](v1::Run run) { events_.Push(std::move(run)); },
         .on_close = [this] { events_.Push(WatchClosed{}); },
         .on_silence = [this] { events_.Push(OrchestratorSilent{}); }});
    while (!IsOver()) {
      if (std::optional<Event> event = events_.Pop(kTick)) Handle(*event);
      if (run_.has_end_time() || now_.watch_closed || HasExited(kOrchestratorName)) continue;
      TendWorkers();
      if ((stop_signals_ > 0 || !culprit_.empty()) && !now_.cancel_sent)
        now_.cancel_sent = client->Cancel().ok();
    }
  }

  bool HasExited(std::string_view service) const {
    return now_.exited.contains(std::string(service));
  }

  bool IsOver() const {
    if (stop_signals_ > 1 || now_.silent || clock_.seconds() > now_.deadline) return true;
    // The workers of an orchestrator that died would wait for it.
    return now_.watch_closed && (run_.has_end_time() ? now_.exited.size() == services_.all().size()
                                                     : HasExited(kOrchestratorName));
  }

  void Handle(const Event& event) {
    std::visit([this](const auto& what) { On(what); }, event);
  }

  void On(const v1::Run& run) {
    run_ = run;
    last_step_ = run.has_last_step() ? run.last_step().step() : last_step_;
    has_begun_ |= run.state() == v1::RUN_STATE_RUNNING || run.has_resumed_step();
    now_.roll_call.Note(run);
    progress_.Show(run);
  }

  void On(StopSignal) {
    if (++stop_signals_ > 1 || run_.has_end_time()) return;
    progress_.Say("stopping, and saving the weights trained so far; Ctrl-C again stops at once");
  }

  void On(WatchClosed) {
    now_.watch_closed = true;
    now_.deadline = clock_.seconds() + kExitSeconds;
  }

  void On(OrchestratorSilent) { now_.silent = true; }

  void On(const ServiceExited& exit) {
    now_.exited.insert(exit.name);
    now_.verdicts[exit.name] = clock_.seconds() + kVerdictSeconds;
  }

  void TendWorkers() {
    for (const std::string& name : now_.roll_call.TakeMissing()) {
      const LocalService* worker = services_.Find(name);
      if (worker == nullptr || HasExited(name) || options_.max_restarts == 0) continue;
      now_.frozen.insert(name);
      worker->process->Kill();
    }
    // In the order of their ends: ranks that only noticed a loss may have exited since.
    while (!now_.verdicts.empty()) {
      const auto first =
          std::ranges::min_element(now_.verdicts, {}, [](const auto& due) { return due.second; });
      if (clock_.seconds() < first->second) return;
      OnWorkerLost(*services_.Find(now_.verdicts.extract(first).key()));
    }
  }

  absl::Status Restart(const LocalService& worker) {
    worker.process->Kill();
    HONE_RETURN_IF_ERROR(services_.RestartWorker(worker.name));
    now_.exited.erase(worker.name);
    now_.frozen.erase(worker.name);
    now_.verdicts.erase(worker.name);
    now_.roll_call.NoteRestart(worker.name);
    return absl::OkStatus();
  }

  // Ranks that live start again by themselves. Those that ended together count as one restart.
  absl::Status RestartWithItsRanks(const LocalService& worker) {
    if (!IsRank(worker.name)) return Restart(worker);
    for (const LocalService& rank : services_.all()) {
      if (IsRank(rank.name) && HasExited(rank.name)) HONE_RETURN_IF_ERROR(Restart(rank));
    }
    return absl::OkStatus();
  }

  void OnWorkerLost(const LocalService& worker) {
    lost_a_worker_ = true;
    worker.process->Kill();
    if (SpendRestart(worker, "it")) {
      const absl::Status restarted = RestartWithItsRanks(worker);
      if (restarted.ok()) return;
      refusals_[worker.name] = restarted.message();
    }
    if (IsReplica(worker.name) && ++now_.replicas_given_up < spec_.rollout().replicas()) {
      return progress_.Say(absl::StrCat("warning: ", Blame(worker, "").message()));
    }
    if (culprit_.empty()) culprit_ = worker.name;
    // With no trainer there is nothing to export, but the orchestrator would wait for one.
    if (HostsTrainer(worker.name)) now_.deadline = clock_.seconds() + kExitSeconds;
  }

  // Tells the user, if the answer is yes.
  bool SpendRestart(const LocalService& service, std::string_view what_starts) {
    if (options_.max_restarts == 0 || service.process->exit_code() == 2) return false;
    const absl::StatusOr<std::string> restart =
        budget_.Spend(IsRank(service.name) ? "trainer" : service.name, last_step_);
    if (!restart.ok()) {
      refusals_[service.name] = restart.status().message();
      return false;
    }
    progress_.Say(absl::StrCat("warning: ", DescribeEnd(service), "; starting ", what_starts,
                               " again (", *restart, ")", LocalServices::LogTail(service)));
    return true;
  }

  bool PrepareNextGeneration() {
    const LocalService* orchestrator = services_.Find(kOrchestratorName);
    if (orchestrator == nullptr || run_.has_end_time() || stop_signals_ > 1 || !culprit_.empty())
      return false;
    // An orchestrator that exits has ended the run, and its log says how.
    if (orchestrator->process->exit_code() || !SpendRestart(*orchestrator, "all services"))
      return false;
    // Before the run has begun, a recovery could mistake the end of an earlier one for its own.
    options_.recover = has_begun_;
    options_.resume = !has_begun_;
    progress_.NoteNewOrchestrator();
    return true;
  }

  // The run may have ended while this process was suspended, or as its orchestrator died.
  void CatchUpFromTrace() {
    const LocalService* orchestrator = services_.Find(kOrchestratorName);
    if (orchestrator == nullptr || (!has_begun_ && orchestrator->process->exit_code() != 0)) return;
    const absl::StatusOr<Trace> trace = ReadTrace(folder_.trace());
    if (!trace.ok() ||
        (trace->state != v1::RUN_STATE_SUCCEEDED && trace->state != v1::RUN_STATE_CANCELLED)) {
      return;
    }
    run_.set_state(trace->state);
    run_.mutable_end_time();
    if (trace->result_step) run_.set_result_path(folder_.result(spec_).string());
    if (!trace->steps.empty()) *run_.mutable_last_step() = trace->steps.back();
    if (trace->evaluations.empty()) return;
    *run_.mutable_first_evaluation() = trace->evaluations.front();
    *run_.mutable_last_evaluation() = trace->evaluations.back();
  }

  // Empty if it ended only because the run did.
  std::string DescribeEnd(const LocalService& service) const {
    const std::string subject = absl::StrCat("the service '", service.name, "' ");
    if (now_.frozen.contains(service.name))
      return subject + "lost its lease and did not come back, so it was killed";
    if (HasExited(service.name)) return subject + service.process->DescribeExit();
    return service.name == kOrchestratorName ? "the orchestrator does not answer" : "";
  }

  // How a service ended, why it was not started again, and the end of its log.
  absl::Status Blame(const LocalService& service, std::string_view cause) const {
    const std::string end = DescribeEnd(service);
    std::string message = absl::StrCat(cause, cause.empty() || end.empty() ? "" : "\n", end);
    if (const auto refusal = refusals_.find(service.name); refusal != refusals_.end())
      absl::StrAppend(&message, ", and is not started again: ", refusal->second);
    message += LocalServices::LogTail(service);
    return service.process->exit_code() == 2 ? BadInput(message) : absl::InternalError(message);
  }

  absl::Status Verdict() const {
    if (run_.state() == v1::RUN_STATE_SUCCEEDED) return absl::OkStatus();
    if (!run_.has_end_time()) {
      if (stop_signals_ > 1)
        return absl::AbortedError("stopped at once; the steps since the last checkpoint are lost");
      const bool orchestrators_fault = culprit_.empty() || now_.silent;
      return Blame(*services_.Find(orchestrators_fault ? kOrchestratorName : culprit_), "");
    }
    if (run_.has_error()) {
      if (run_.error().bad_input()) return BadInput(run_.error().message());
      const LocalService* culprit =
          services_.Find(run_.error().has_worker() ? run_.error().worker() : culprit_);
      return culprit != nullptr ? Blame(*culprit, run_.error().message())
                                : absl::InternalError(run_.error().message());
    }
    const bool stopped_as_asked = stop_signals_ > 0 && run_.has_result_path();
    if (culprit_.empty() || stopped_as_asked) return absl::OkStatus();
    return Blame(*services_.Find(culprit_), "");
  }

  const v1::RunSpec& spec_;
  const RunFolder folder_;
  LocalOptions options_;
  Mailbox<Event>& events_;
  Progress progress_;
  RestartBudget budget_;
  LocalServices services_;
  Stopwatch clock_;
  Generation now_;
  v1::Run run_;
  int64_t last_step_ = 0;
  int stop_signals_ = 0;
  bool has_begun_ = false;
  bool lost_a_worker_ = false;
  std::map<std::string, std::string> refusals_;  // why a service was not started again
  std::string culprit_;                          // the worker without which the run cannot go on
};

}  // namespace

LocalRunOutcome RunLocally(const v1::RunSpec& spec, const LocalOptions& options) {
  auto& events = *new Mailbox<Event>;  // the signal thread outlives this call
  OnStopSignal([&events] { events.Push(StopSignal{}); });
  // A closed pipe, as in `hone run ... 2>&1 | head`, must not cost the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if it was inherited as ignored, exit statuses would be lost
  return Supervisor(spec, options, events).Run();
}

}  // namespace hone
