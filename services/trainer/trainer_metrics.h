// A trainer's Prometheus metrics: the process's, and each loaded run's.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "common/service/metrics.h"
#include "hone/v1/workers.pb.h"

namespace hone {

struct StepReport {
  v1::TrainMetrics metrics;
  int64_t step = 0;
  int64_t micro_batch_tokens = 0;
  int64_t rows = 0;  // the tokens that went through the layers
  double flops = 0;
  std::optional<double> peak_flops;
  double zero_grad_ratio = 1;
  double compute_seconds = 0;  // the passes and the optimizer
  // What this rank holds between steps.
  int64_t parameter_bytes = 0;
  int64_t optimizer_bytes = 0;
};

// Thread-safe.
class TrainerMetrics {
 public:
  explicit TrainerMetrics(Metrics& metrics);

  void Arrived(const v1::WorkerCommand& command) { CountCommand(command, 1); }
  void Finished(const v1::WorkerCommand& command) { CountCommand(command, -1); }

  void Loaded(const std::string& run, int tenants);
  void Placed(int rank, int ranks);
  void Unloaded(const std::string& run);
  // The run must be loaded.
  void Stepped(const std::string& run, const StepReport& report);

  prometheus::Counter& memory_retries;
  prometheus::Counter& publish_seconds;
  prometheus::Counter& run_failures;
  prometheus::Counter& sent_bytes;

 private:
  void CountCommand(const v1::WorkerCommand& command, int change);
  void ShowRuns();

  Metrics& metrics_;
  prometheus::Gauge& queued_;
  prometheus::Gauge& most_runs_;
  prometheus::Counter& loads_;
  prometheus::Counter& steps_;
  prometheus::Counter& skipped_steps_;
  prometheus::Counter& tokens_;
  prometheus::Counter& busy_;
  prometheus::Gauge& loss_;
  prometheus::Gauge& grad_norm_;
  prometheus::Gauge& mismatch_kl_;

  std::mutex mutex_;
  std::map<std::string, RunMetrics> runs_;
  std::map<std::string, int> batches_;  // that are not yet trained, by run; never 0
};

}  // namespace hone
