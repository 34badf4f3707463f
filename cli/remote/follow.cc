#include "cli/remote/follow.h"

#include <iostream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "cli/run/progress.h"
#include "common/api/names.h"
#include "common/artifacts/trace.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "common/spec/yaml_reader.h"

namespace hone {
namespace {

// Only the wording of the progress depends on it, so whatever can be read of it will do.
v1::RunSpec SavedSpec(Remote& remote, const std::string& name) {
  v1::DownloadArtifactRequest request;
  request.set_name(absl::StrCat(name, kArtifactsInfix, "spec.yaml"));
  std::string yaml;
  v1::RunSpec spec;
  const absl::Status fetched = remote.Download(request, [&](std::string_view piece) {
    return std::ssize(yaml += piece) > kMaxSpecBytes ? BadInput("too large") : absl::OkStatus();
  });
  if (fetched.ok()) ReadAsWritten(yaml, name, {}, spec).IgnoreError();
  if (!spec.model().has_name()) spec.mutable_model()->set_name(RunIdOf(name));
  if (spec.log().interval() < 1) spec.clear_log();
  return spec;
}

absl::StatusOr<v1::Run> ShowProgress(Remote& remote, const std::string& name, int64_t after_step) {
  v1::RunSpec spec;  // the run saves it when it starts
  Progress progress(spec, /*trains=*/true);
  auto warn = std::exchange(remote.warn, [&](const std::string& line) { progress.Say(line); });
  const absl::Cleanup finisher = [&] {
    progress.Finish();
    remote.warn = std::move(warn);
  };
  std::string waiting_for;
  bool has_run = false;
  return remote.Watch(name, after_step, [&](v1::Run run) {
    if (!spec.has_model() && (run.has_device() || run.has_last_step())) {
      spec = SavedSpec(remote, name);
    }
    // Progress tells of later waits.
    has_run |= run.state() == v1::RUN_STATE_RUNNING;
    if (!has_run && run.state() == v1::RUN_STATE_QUEUED && !run.waiting_for().empty() &&
        std::exchange(waiting_for, run.waiting_for()) != run.waiting_for()) {
      progress.Say("waiting for " + waiting_for);
    }
    run.clear_resumed_step();  // the steps before it are shown too
    progress.Show(run);
  });
}

absl::Status Verdict(const v1::Run& run) {
  if (run.state() == v1::RUN_STATE_SUCCEEDED) return absl::OkStatus();
  if (run.state() != v1::RUN_STATE_CANCELLED) {
    return run.error().bad_input() ? BadInput(run.error().message())
                                   : absl::InternalError(run.error().message());
  }
  if (!run.has_result_path()) return absl::CancelledError("cancelled, with no result");
  // Stopping is how a run with no set length ends.
  if (!run.has_total_steps()) return absl::OkStatus();
  return absl::CancelledError(
      absl::StrCat("cancelled after step ", run.last_step().step(), " of ", run.total_steps()));
}

}  // namespace

absl::Status Follow(Remote& remote, const std::string& name, int64_t after_step, bool json) {
  const auto print = [](const v1::Run& run) { std::cout << RunJson(run) << std::endl; };
  HONE_ASSIGN_OR_RETURN(const v1::Run run, json ? remote.Watch(name, after_step, print)
                                                : ShowProgress(remote, name, after_step));
  if (!json && run.has_result_path()) {
    std::cerr << Printable(absl::StrCat(StateWord(run.state()), "; `hone fetch ", RunIdOf(name),
                                        " DIR` gets the result\n"));
  }
  return Verdict(run);
}

absl::Status WatchCommand(const RemoteFlags& flags, const std::string& id, int64_t after_step) {
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Remote> remote, Remote::Open(flags));
  return Follow(*remote, RunName(id), after_step, flags.json);
}

}  // namespace hone
