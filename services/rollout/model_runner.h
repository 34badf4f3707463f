// Queues the scheduler's steps on the device, and never waits for it.
//
// A decode step reads its inputs from fixed buffers and takes the last step's tokens from the
// device, so it can be recorded once for each size of batch and queued before the last has ended.
// With several tenants, whose ranges of rows change from step to step, nothing is recorded.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "common/kernels/device_queue.h"
#include "common/model/adapted_model.h"
#include "services/rollout/api_port.h"
#include "services/rollout/step_plan.h"

namespace hone {

struct RunnerOptions {
  int32_t pages = 0;
  int32_t rows = 0;  // the most draws in a step
  bool fp8_cache = false;
  bool record = false;
  int32_t states = 0;
};

struct PromptImages {
  std::vector<PassImage> all;  // with rows that count from the prompt's first
};

// A step's tokens, on their way to the host.
struct PendingTokens {
  SampledTokens tokens;
  SampledTokens top;  // [ranked draws * top_count], or undefined if none is ranked
  Tensor experts;     // int32, for each row if the plan asked
  QueuedWork work;
};

class ModelRunner {
 public:
  // With tenant 0's model.
  ModelRunner(AdaptedModel model, const RunnerOptions& options);

  // Other objects than before mean recording again.
  void Use(TenantId tenant, AdaptedModel model);
  void Drop(TenantId tenant);
  // To that many, if it has fewer. They keep what they hold.
  void Enlarge(int32_t pages, int32_t pages_to_keep, int32_t states = 0);
  PendingTokens Queue(const StepPlan& plan);
  int64_t top_count() const { return std::min<int64_t>(kMostTopLogProbs, logits_.size(1)); }

 private:
  // The buffer has a line of each, as long as the most rows. The last has two of fp32.
  enum Line {
    kDrawn,
    kKnown,
    kSources,
    kPositions,
    kSlots,
    kStatesFrom,
    kStatesTo,
    kFloats,
    kLineCount
  };

  using Ranges = std::span<const TenantRows>;

  bool records() const;
  void ForgetRecordings();
  // With one tenant these ignore `ranges`, and its adapter covers the padding too.
  const Decoder& DecoderFor(Ranges ranges) const;
  Pass BeginPass(Ranges ranges, Tensor tokens, const Tensor& positions) const;

  // Gives its rows' experts, if the plan asks for them.
  Tensor Prefill(const StepPlan& plan) const;
  void Decode(const StepPlan& plan, int64_t rows);
  void Upload(const StepPlan& plan, int64_t rows) const;
  void DecodeRows(const StepPlan& plan, int64_t rows, const PagedAttention& attention) const;
  void Draw(const Decoder& decoder, const Pass& pass, const Tensor& rows,
            const Tensor& temperatures, const Tensor& uniforms) const;
  SampledTokens Rank(const StepPlan& plan) const;

  RunnerOptions options_;
  const Kernels& kernels_;
  const AttentionShape shape_;
  std::map<TenantId, AdaptedModel> models_;
  std::vector<LayerState> states_;
  Tensor lines_;     // [kLineCount, rows], int64
  Tensor logprobs_;  // [rows]
  Tensor logits_;    // [rows, vocab]
  Tensor experts_;   // ExpertRouting::chosen of a decode step; undefined for a model with none

  std::unique_ptr<ReplayableAttention> attention_;  // may be null
  std::unique_ptr<Recorder> recorder_;              // may be null
  std::map<int64_t, std::function<void()>> recordings_;
};

}  // namespace hone
