#include "services/orchestrator/runs/step_metrics.h"

#include <cmath>

namespace hone {

void ExportStep(const v1::StepSummary& summary, bool sampled, RunMetrics& metrics) {
  metrics.Counter("hone_run_steps_total", "Optimizer steps finished.").Increment();
  metrics.Gauge("hone_run_step_seconds", "The last step's wall time.").Set(summary.seconds());
  metrics.Gauge("hone_run_loss", "The last step's loss.").Set(summary.loss());
  metrics
      .Gauge("hone_run_last_step_timestamp_seconds",
             "When the last step ended, since the Unix epoch.")
      .SetToCurrentTime();
  metrics.Counter("hone_run_nonfinite_steps_total", "Steps whose gradient was not applied.")
      .Increment(std::isfinite(summary.grad_norm()) ? 0 : 1);
  if (!sampled) return;
  metrics.Counter("hone_run_sampled_tokens_total", "Tokens sampled for finished steps.")
      .Increment(summary.tokens());
  metrics.Counter("hone_run_skipped_groups_total", "Groups left out of their batch.")
      .Increment(summary.skipped_groups());
  metrics.Counter("hone_run_skipped_prompts_total", "Prompts passed over for being too long.")
      .Increment(summary.skipped_prompts());
  metrics.Counter("hone_run_unscored_samples_total", "Samples that got no reward.")
      .Increment(summary.unscored_samples());
  metrics.Gauge("hone_run_reward", "The last step's mean reward.").Set(summary.reward());
  metrics.Gauge("hone_run_mismatch_kl", "The last step's gap between sampler and trainer.")
      .Set(summary.mismatch_kl());
  metrics.Gauge("hone_run_staleness_steps", "The age of the oldest weights in the last batch.")
      .Set(summary.staleness());
}

}  // namespace hone
