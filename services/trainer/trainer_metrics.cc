#include "services/trainer/trainer_metrics.h"

#include <sys/resource.h>

#include <cmath>

namespace hone {
namespace {

int64_t PeakResidentBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

void ShowProcess(const StepReport& report, Metrics& metrics) {
  const v1::TrainMetrics& step = report.metrics;
  metrics.Gauge("hone_trainer_last_step_timestamp_seconds", "When the last step of any run ended.")
      .SetToCurrentTime();
  metrics.Gauge("hone_trainer_peak_memory_bytes", "The most reserved on a GPU, or else resident.")
      .Set(static_cast<double>(step.has_peak_device_bytes() ? step.peak_device_bytes()
                                                            : PeakResidentBytes()));
  if (report.rows == 0) return;
  metrics.Gauge("hone_trainer_throughput_tokens_per_second", "The last step's, prompts included.")
      .Set(static_cast<double>(report.rows) / report.compute_seconds);
  if (!report.peak_flops) return;
  metrics.Gauge("hone_trainer_mfu_ratio", "The share of the GPU's peak rate in the last step.")
      .Set(report.flops / report.compute_seconds / *report.peak_flops);
}

void ShowRun(const StepReport& report, RunMetrics& run) {
  const v1::TrainMetrics& step = report.metrics;
  const auto set = [&](const char* name, const char* help, double value) {
    run.Gauge(name, help).Set(value);
  };
  run.Counter("hone_trainer_run_tokens_total", "Tokens trained on since the run was loaded.")
      .Increment(static_cast<double>(step.trained_tokens()));
  set("hone_trainer_run_step", "The last step.", static_cast<double>(report.step));
  set("hone_trainer_run_learning_rate", "The last step's learning rate.", step.lr());
  set("hone_trainer_run_loss", "The last step's loss.", step.loss());
  set("hone_trainer_run_grad_norm", "The last gradient's norm, before clipping.", step.grad_norm());
  set("hone_trainer_run_zero_grad_ratio", "The share of the last gradient that was exactly zero.",
      report.zero_grad_ratio);
  set("hone_trainer_run_entropy", "The last step's mean entropy.", step.entropy());
  set("hone_trainer_run_mismatch_kl", "The last step's KL between sampler and trainer.",
      step.mismatch_kl());
  set("hone_trainer_run_kl_entropy_ratio", "The last step's mismatch KL over its entropy.",
      step.entropy() == 0 ? 0 : step.mismatch_kl() / step.entropy());
  set("hone_trainer_run_micro_batch_tokens", "The most tokens in a micro-batch.",
      static_cast<double>(report.micro_batch_tokens));
  set("hone_trainer_run_parameter_bytes", "The weights that this rank holds between steps.",
      static_cast<double>(report.parameter_bytes));
  set("hone_trainer_run_optimizer_bytes", "This rank's share of the optimizer's state.",
      static_cast<double>(report.optimizer_bytes));
}

}  // namespace

TrainerMetrics::TrainerMetrics(Metrics& metrics)
    : memory_retries(metrics.Counter("hone_trainer_out_of_memory_retries_total",
                                     "Passes begun again with a smaller micro-batch.")),
      publish_seconds(
          metrics.Counter("hone_trainer_publish_seconds_total", "Time spent publishing weights.")),
      run_failures(metrics.Counter("hone_trainer_run_failures_total", "Runs dropped on an error.")),
      sent_bytes(metrics.Counter("hone_trainer_rank_sent_bytes_total",
                                 "Bytes sent to the trainer's other ranks.")),
      metrics_(metrics),
      queued_(metrics.Gauge("hone_trainer_queued_commands", "Commands received and not finished.")),
      most_runs_(
          metrics.Gauge("hone_trainer_runs_max", "The most runs that it will hold at once.")),
      loads_(metrics.Counter("hone_trainer_run_loads_total", "Runs loaded, with each attempt.")),
      steps_(metrics.Counter("hone_trainer_steps_total", "Batches applied.")),
      skipped_steps_(metrics.Counter("hone_trainer_skipped_steps_total",
                                     "Steps whose gradient was not finite.")),
      tokens_(metrics.Counter("hone_trainer_tokens_total", "Tokens trained on.")),
      busy_(metrics.Counter("hone_trainer_busy_seconds_total", "Time spent on batches.")),
      loss_(metrics.Gauge("hone_trainer_loss", "The last step's loss.")),
      grad_norm_(metrics.Gauge("hone_trainer_grad_norm", "The last gradient's norm.")),
      mismatch_kl_(metrics.Gauge("hone_trainer_mismatch_kl",
                                 "The last step's KL between sampler and trainer.")) {
  ShowRuns();
}

void TrainerMetrics::CountCommand(const v1::WorkerCommand& command, int change) {
  queued_.Increment(change);
  if (!command.has_train_batch()) return;
  const std::lock_guard lock(mutex_);
  if ((batches_[command.run_id()] += change) == 0) batches_.erase(command.run_id());
  ShowRuns();
}

void TrainerMetrics::Loaded(const std::string& run, int tenants) {
  loads_.Increment();
  most_runs_.Set(tenants);
  const std::lock_guard lock(mutex_);
  runs_.try_emplace(run, metrics_, run);
  ShowRuns();
}

void TrainerMetrics::Placed(int rank, int ranks) {
  metrics_.Gauge("hone_trainer_rank", "This process's number among the ranks.").Set(rank);
  metrics_.Gauge("hone_trainer_ranks", "The processes that make up this trainer.").Set(ranks);
}

void TrainerMetrics::Unloaded(const std::string& run) {
  const std::lock_guard lock(mutex_);
  runs_.erase(run);
  ShowRuns();
}

void TrainerMetrics::Stepped(const std::string& run, const StepReport& report) {
  const v1::TrainMetrics& step = report.metrics;
  steps_.Increment();
  if (!std::isfinite(step.grad_norm())) skipped_steps_.Increment();
  tokens_.Increment(static_cast<double>(step.trained_tokens()));
  busy_.Increment(step.seconds());
  loss_.Set(step.loss());
  grad_norm_.Set(step.grad_norm());
  mismatch_kl_.Set(step.mismatch_kl());
  ShowProcess(report, metrics_);
  const std::lock_guard lock(mutex_);
  ShowRun(report, runs_.at(run));
}

void TrainerMetrics::ShowRuns() {
  int ready = 0;
  for (auto& [id, run] : runs_) {
    const int has_batch = batches_.contains(id) ? 1 : 0;
    run.Gauge("hone_trainer_run_ready", "1 while a batch waits or is being trained.")
        .Set(has_batch);
    ready += has_batch;
  }
  metrics_.Gauge("hone_trainer_runs_ready", "Runs with a batch to train.").Set(ready);
  metrics_.Gauge("hone_trainer_runs_active", "Runs that are loaded.")
      .Set(static_cast<double>(runs_.size()));
}

}  // namespace hone
