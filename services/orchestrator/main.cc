// hone-orchestrator: runs the spec that its operator names, with the workers that dial in.
#include <iostream>

#include "common/base/status.h"
#include "common/hub/model_folder.h"
#include "common/service/flags.h"
#include "common/service/log.h"
#include "common/service/server.h"
#include "common/service/stop_signal.h"
#include "common/spec/load.h"
#include "common/spec/resolve.h"
#include "services/orchestrator/runs/run_driver.h"
#include "services/orchestrator/runs/run_service.h"
#include "services/orchestrator/workers/worker_service.h"

namespace hone {
namespace {

constexpr double kLeaseSeconds = 8;
// For workers and watchers to hear that the run has ended.
constexpr absl::Duration kShutdownGrace = absl::Seconds(2);

struct Options {
  std::string spec_file;
  std::string state_dir;
  bool resume = false;
  DriverOptions driver;
};

// Every worker must load the same snapshot, even if the hub's branch moves meanwhile.
absl::StatusOr<v1::RunSpec> LoadPinnedSpec(const std::string& file) {
  HONE_ASSIGN_OR_RETURN(v1::RunSpec spec, LoadSpec(file));
  HONE_ASSIGN_OR_RETURN(
      const ModelFolder model,
      FetchModel(spec.model().name(), spec.model().revision(), ModelFiles::kMetadata));
  if (!model.commit.empty()) spec.mutable_model()->set_revision(model.commit);
  return spec;
}

// With no trainer to publish an adapter, the servers read it themselves.
v1::LoadRun WhatToLoad(const v1::RunSpec& spec, bool evaluate) {
  v1::LoadRun load;
  *load.mutable_spec() = spec;
  if (!evaluate) return load;
  // Even an empty path tells a server that no trainer needs memory.
  load.set_adapter_path(spec.model().lora().adapter_path());
  load.mutable_spec()->mutable_model()->clear_lora();
  return load;
}

// Workers that dial in meanwhile load the model while the data is read.
absl::StatusOr<v1::Run> Run(const v1::RunSpec& spec, const Options& options, RunInbox& inbox,
                            WorkerPool& pool, Recorder& recorder, RunStatus& status) {
  HONE_ASSIGN_OR_RETURN(
      RunInputs inputs,
      OpenRunInputs(spec, options.driver.evaluate ? Purpose::kEvaluate : Purpose::kTrain));
  const auto warn = [&](std::string message) {
    inbox.Push([&recorder, message = std::move(message)] {
      recorder.Warn(message);
      return absl::OkStatus();
    });
  };
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<UserCode> code, UserCode::Start(spec, warn));
  inputs.fingerprints.insert(code->fingerprints().begin(), code->fingerprints().end());
  const std::filesystem::path state_dir = options.state_dir.empty()
                                              ? RunFolder(spec.output_dir()).state()
                                              : std::filesystem::path(options.state_dir);
  HONE_ASSIGN_OR_RETURN(const Rewound start,
                        recorder.Begin(state_dir, inputs.fingerprints, options.resume));
  return RunDriver({spec, inputs, start, inbox, pool, *code, recorder, status}, options.driver)
      .Drive();
}

absl::StatusOr<v1::Run> Serve(const ServiceFlags& flags, const Options& options, RunInbox& inbox) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec spec, LoadPinnedSpec(options.spec_file));
  if (options.driver.evaluate && (!spec.has_eval() || !Samples(spec) || options.resume)) {
    return BadInput("--evaluate needs a spec whose `eval` has rewards, and no --resume");
  }
  ApplyLogSpec(spec.log());
  Metrics metrics;
  RunStatus status(spec.name());
  WorkerPool pool(WhatToLoad(spec, options.driver.evaluate), kLeaseSeconds, metrics,
                  [&](WorkerNews news) { inbox.Push(std::move(news)); });
  const auto worker_service = MakeWorkerService(pool);
  const auto run_service = MakeRunService(status, [&] { inbox.Push(CancelRequest{}); });
  HONE_ASSIGN_OR_RETURN(
      const std::unique_ptr<ServiceServer> server,
      ServiceServer::Start(flags, metrics, {worker_service.get(), run_service.get()}));
  std::cout << server->address().ToString() << std::endl;

  Recorder recorder(spec, status, metrics);
  absl::StatusOr<v1::Run> run = Run(spec, options, inbox, pool, recorder, status);
  if (!run.ok()) run = recorder.End(v1::RUN_STATE_FAILED, ToRunError(run.status()));
  pool.Close();
  server->Shutdown(kShutdownGrace);
  return run;
}

int Main(int argc, char** argv) {
  Options options;
  const ServiceFlags flags = ParseServiceFlags(
      argc, argv, "hone-orchestrator",
      {{"--spec", "The run's YAML file", &options.spec_file, /*required=*/true},
       {"--state-dir", "The journal's folder. Default: state/ in the run folder",
        &options.state_dir},
       {"--join-seconds", "How long to wait for the first trainer and rollout server",
        &options.driver.join_seconds},
       {"--rejoin-seconds", "How long to wait for a rollout server after losing the last",
        &options.driver.rejoin_seconds},
       {"--resume", "Go on from the run's checkpoint, whatever its spec was", &options.resume},
       {"--evaluate", "Run the spec's evaluation once, with no trainer", &options.driver.evaluate},
       {"--discard-result", "Write no adapter or model, as in a benchmark",
        &options.driver.discard_result}});
  StartLogging("hone-orchestrator", flags.log);
  RunInbox& inbox = *new RunInbox;  // the signal thread outlives main
  OnStopSignal([&inbox] { inbox.Push(CancelRequest{}); });

  const absl::StatusOr<v1::Run> run = Serve(flags, options, inbox);
  if (!run.ok()) {
    LogError(run.status().message());
    return ExitCode(run.status());
  }
  if (!run->has_error()) return 0;
  return run->error().bad_input() ? 2 : 1;
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) { return hone::Main(argc, argv); }
