#include "common/spec/memory_plan.h"

#include <algorithm>

#include "common/kernels/layouts.h"

namespace hone {
namespace {

// Past these a larger micro-batch is no faster.
constexpr int64_t kCpuMicroBatchTokens = 1024;
constexpr int64_t kGpuMicroBatchTokens = 32768;
// The allocator rounds up, and keeps blocks that no longer fit what is asked for.
constexpr double kUsableShare = 0.88;
// Kernels' code, libraries' workspaces and CUDA graphs.
constexpr int64_t kGpuProcessBytes = int64_t{1} << 30;

class Sizes {
 public:
  Sizes(const ModelConfig& model, const v1::RunSpec& spec, int64_t value_bytes)
      : model_(model),
        spec_(spec),
        value_(value_bytes),
        q_(model.heads * model.head_dim),
        kv_(model.kv_heads * model.head_dim) {}

  int64_t Weights() const {
    const int64_t servers = spec_.rollout().replicas();
    const int64_t all = model_.layers * model_.hidden * (2 * q_ + 2 * kv_ + 3 * model_.mlp) +
                        (model_.tied_embeddings ? 1 : 2) * model_.vocab * model_.hidden;
    const int64_t adapter = model_.layers * spec_.model().lora().rank() *
                            (7 * model_.hidden + 2 * q_ + 2 * kv_ + 3 * model_.mlp);
    // Master, gradient and two moments; the working copy; a snapshot; and each server's old and
    // new.
    const int64_t trained_each = 16 + (value_ == 4 ? 0 : value_) + (1 + 2 * servers) * value_;
    if (!spec_.model().has_lora()) return all * trained_each;
    const int64_t copies = spec_.placement() == v1::PLACEMENT_SPLIT ? 1 + servers : 1;
    return copies * all * value_ + adapter * trained_each;
  }

  int64_t Page() const {
    const bool fp8 = spec_.rollout().kv_cache_dtype() == v1::KV_CACHE_DTYPE_FP8;
    const int64_t head = fp8 ? model_.head_dim + 4 : model_.head_dim * value_;
    return model_.layers * kPageTokens * 2 * model_.kv_heads * head;
  }

  // What one layer holds for one token. Its backward pass needs as much again, twice over.
  int64_t LayerToken() const {
    return (6 * model_.hidden + 3 * q_ + 4 * kv_ + 3 * model_.mlp) * value_;
  }
  int64_t TrainedToken() const { return (model_.layers + 2) * LayerToken(); }

  int64_t SampledLogits(int64_t rows) const { return rows * model_.vocab * 4; }
  // With their gradient, which in fp32 takes their place.
  int64_t TrainedLogits(int64_t rows) const { return rows * model_.vocab * (value_ == 4 ? 4 : 6); }

 private:
  const ModelConfig& model_;
  const v1::RunSpec& spec_;
  int64_t value_;
  int64_t q_;
  int64_t kv_;
};

}  // namespace

MemoryPlan PlanMemory(const ModelConfig& model, const v1::RunSpec& spec,
                      const DeviceMemory& device) {
  const Sizes sizes(model, spec, device.value_bytes);
  const v1::RolloutSpec& rollout = spec.rollout();
  const int64_t seq_len = spec.model().seq_len();
  const int64_t servers = rollout.replicas();
  const int64_t groups = int64_t{rollout.prompts_per_step()} * (rollout.max_staleness() + 1);
  const auto usable = static_cast<int64_t>(kUsableShare * static_cast<double>(device.free_bytes));

  // Neither the sampler's logits nor a prefill gets more than a sixteenth of the memory.
  const int64_t sixteenth = usable / 16 / servers;
  MemoryPlan plan = {.running_sequences = static_cast<int32_t>(std::clamp<int64_t>(
                         sixteenth / sizes.SampledLogits(1), 1, device.gpu ? 1024 : 256)),
                     .prefill_tokens = static_cast<int32_t>(std::clamp<int64_t>(
                         sixteenth / sizes.LayerToken(), 1, device.gpu ? 16384 : 512))};
  const int64_t chunk = spec.model().fused_lm_head_token_chunk_size();
  const int64_t processes = spec.placement() == v1::PLACEMENT_SPLIT ? 1 + servers : 1;
  const int64_t fixed =
      sizes.Weights() + sizes.TrainedLogits(chunk) +
      (device.gpu ? processes * kGpuProcessBytes : 0) +
      servers * (sizes.SampledLogits(plan.running_sequences) +
                 std::max<int64_t>(plan.prefill_tokens, seq_len) * sizes.LayerToken());
  const int64_t budget = usable - fixed;

  // A sequence is never split, so the trainer needs room for the longest.
  const int64_t token_bytes = sizes.TrainedToken() + (chunk == 0 ? sizes.TrainedLogits(1) : 0);
  const int64_t most_tokens = spec.has_max_micro_batch_tokens() ? spec.max_micro_batch_tokens()
                              : device.gpu                      ? kGpuMicroBatchTokens
                                                                : kCpuMicroBatchTokens;
  const int64_t least_tokens = std::max<int64_t>(seq_len, spec.max_micro_batch_tokens());
  // Running out of pages costs more time than small micro-batches do, so the cache comes first, up
  // to three quarters. Evaluation may run any number of sequences, but can wait for pages.
  const int64_t trainer_keeps =
      std::max(least_tokens * token_bytes, std::min(budget / 4, most_tokens * token_bytes));
  const int64_t one_sequence = PagesFor(spec.model().seq_len()) + 1;
  const int64_t wanted_pages = groups * (one_sequence + int64_t{rollout.group_size()} *
                                                            (PagesFor(rollout.max_tokens()) + 1));
  const int64_t pages =
      std::clamp<int64_t>(std::min(wanted_pages, (budget - trainer_keeps) / servers / sizes.Page()),
                          one_sequence, 1 << 24);
  plan.kv_pages = static_cast<int32_t>(pages);

  const int64_t cache_bytes = servers * pages * sizes.Page();
  plan.micro_batch_tokens =
      spec.has_max_micro_batch_tokens()
          ? most_tokens
          : std::clamp<int64_t>((budget - cache_bytes) / token_bytes, 1, most_tokens);
  plan.peak_bytes = fixed + cache_bytes + std::max(plan.micro_batch_tokens, seq_len) * token_bytes;
  return plan;
}

}  // namespace hone
