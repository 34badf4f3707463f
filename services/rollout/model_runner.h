// Queues the scheduler's steps on the device, and never waits for it.
//
// A decode step reads its inputs from fixed buffers and takes the last step's tokens from the
// device, so it can be recorded once for each size of batch and queued before the last has ended.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/kernels/device_queue.h"
#include "common/model/decoder.h"
#include "services/rollout/api_port.h"
#include "services/rollout/step_plan.h"

namespace hone {

struct RunnerOptions {
  int32_t pages = 0;
  int32_t rows = 0;  // the most draws in a step
  bool fp8_cache = false;
  bool record = false;
};

// A step's tokens, on their way to the host.
struct PendingTokens {
  SampledTokens tokens;
  SampledTokens top;  // [ranked draws * top_count], or undefined if none is ranked
  QueuedWork work;
};

class ModelRunner {
 public:
  ModelRunner(std::shared_ptr<const Decoder> decoder, std::shared_ptr<const Adapter> adapter,
              const RunnerOptions& options);

  // Other objects than before mean recording again.
  void Use(std::shared_ptr<const Decoder> decoder, std::shared_ptr<const Adapter> adapter);
  PendingTokens Queue(const StepPlan& plan);
  int64_t top_count() const { return std::min<int64_t>(kMostTopLogProbs, logits_.size(1)); }

 private:
  // The buffer has a line of each, as long as the most rows. The last has two of fp32.
  enum Line { kDrawn, kKnown, kSources, kPositions, kSlots, kFloats, kLineCount };

  void Prefill(const StepPlan& plan) const;
  void Decode(const StepPlan& plan, int64_t rows);
  void Upload(const StepPlan& plan, int64_t rows) const;
  void DecodeRows(int64_t rows, const PagedAttention& attention) const;
  void Draw(const Stream& stream, const Tensor& rows, const Tensor& temperatures,
            const Tensor& uniforms) const;
  SampledTokens Rank(const StepPlan& plan) const;

  const RunnerOptions options_;
  std::shared_ptr<const Decoder> decoder_;
  std::shared_ptr<const Adapter> adapter_;
  std::vector<LayerState> states_;
  Tensor lines_;     // [kLineCount, rows], int64
  Tensor logprobs_;  // [rows]
  Tensor logits_;    // [rows, vocab]

  std::unique_ptr<ReplayableAttention> attention_;  // may be null
  std::unique_ptr<Recorder> recorder_;              // may be null
  std::map<int64_t, std::function<void()>> recordings_;
};

}  // namespace hone
