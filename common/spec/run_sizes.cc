#include "common/spec/run_sizes.h"

#include <algorithm>
#include <numeric>

#include "common/kernels/layouts.h"
#include "common/spec/optimizer_memory.h"
#include "common/spec/quantization.h"
#include "common/spec/rank_layout.h"
#include "common/spec/resolve.h"
#include "common/spec/sharing.h"
#include "common/spec/trained_layout.h"

namespace hone {
namespace {

constexpr double kNf4Bytes = 4.5 / 8;

double Count(const TensorShapes& shapes) {
  double count = 0;
  for (const auto& [name, shape] : shapes) {
    count += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
  }
  return count;
}

int64_t LayerValues(const ModelConfig& model) {
  return 6 * model.hidden + (3 * model.heads + 4 * model.kv_heads) * model.head_dim + 3 * model.mlp;
}

ModelConfig WithAtMost(int64_t layers, ModelConfig model) {
  model.layers = std::min(model.layers, layers);
  return model;
}

}  // namespace

int64_t FrozenBytes(const ModelConfig& model, bool nf4, int64_t value_bytes) {
  return static_cast<int64_t>(Count(ModelTensors(model)) * value_bytes -
                              (nf4 ? Count(Projections(model)) * (value_bytes - kNf4Bytes) : 0));
}

RunSizes::RunSizes(const ModelConfig& model, const std::optional<AdapterLayout>& lora,
                   const std::optional<ModelConfig>& teacher, const v1::RunSpec& spec,
                   int64_t value_bytes, bool gpu, std::optional<DeviceSharers> sharers)
    : model_(model),
      lora_(lora),
      teacher_(teacher),
      spec_(spec),
      value_(value_bytes),
      gpu_(gpu),
      split_(spec.placement() == v1::PLACEMENT_SPLIT),
      trainers_(sharers ? sharers->trainers : 1),
      servers_(!Samples(spec) ? 0
               : sharers      ? sharers->servers
                              : spec.rollout().replicas()),
      shards_(std::max(
          spec.parallel().trainers() / Replicas(spec.parallel(), spec.parallel().trainers()), 1)),
      kept_(gpu && spec.parallel().fsdp_cpu_offload()
                ? 0
                : static_cast<double>(trainers_) / static_cast<double>(shards_)),
      q_(model.heads * model.head_dim),
      kv_(model.kv_heads * model.head_dim),
      dora_(lora && lora->dora),
      offload_(gpu && spec.model().ac().has_offload()) {}

int64_t RunSizes::SharedWeights() const {
  const double bases = kept_ + static_cast<double>(split_ ? servers_ : 0);
  return static_cast<int64_t>(
      (lora_ ? bases * FrozenBytes(model_, IsNf4(spec_, model_), value_) : 0) +
      (teacher_ ? kept_ * FrozenBytes(*teacher_, teacher_->nf4, value_) : 0));
}

int64_t RunSizes::OwnWeights() const {
  const int64_t master = spec_.model().optimization_dtype() == v1::STORAGE_DTYPE_BFLOAT16 ? 2 : 4;
  const double state =
      gpu_ ? OptimizerDeviceBytesPerParameter(spec_) : OptimizerBytesPerParameter(spec_);
  const bool residual =
      Compresses(spec_.parallel()) && spec_.parallel().compression().error_feedback();
  const bool reference = spec_.loss().reference_kl() > 0 && !(lora_ && StartsAsBase(spec_));
  const double trained =
      master + 4 + state + 4 * residual + ((value_ != master) + reference) * value_;
  // A snapshot, and each server's old and new. Weights that leave the process pass through the
  // host.
  const bool sent = !WantsWeightsInMemory(spec_);
  const bool snapshot = Samples(spec_) && trainers_ > 0 && !(sent && gpu_);
  const int64_t served = snapshot + (sent && !gpu_ ? 3 : 2) * servers_;
  return static_cast<int64_t>(Count(lora_ ? lora_->Tensors(model_) : ModelTensors(model_)) *
                              (kept_ * trained + served * value_));
}

// Two layers' weights are there at once. So are two layers' gradients, and a third on its way in.
int64_t RunSizes::GatheredWeights() const {
  if (shards_ == 1 && !spec_.parallel().fsdp_cpu_offload()) return 0;
  const auto weights = [&](const ModelConfig& model, bool nf4) {
    return FrozenBytes(spec_.parallel().reshard_after_forward() ? WithAtMost(2, model) : model, nf4,
                       value_);
  };
  const double trained = lora_ ? Count(lora_->Tensors(model_)) * static_cast<double>(value_ + 4)
                               : Count(ModelTensors(WithAtMost(3, model_))) * 4;
  return std::max(weights(model_, IsNf4(spec_, model_)) + static_cast<int64_t>(trained),
                  teacher_ ? weights(*teacher_, teacher_->nf4) : 0);
}

int64_t RunSizes::ExchangedToken() const {
  return spec_.parallel().cp() > 1 ? 3 * 4 * (q_ + 2 * kv_) : 0;
}

int64_t RunSizes::TrainedLogits(int64_t rows) const {
  return rows * std::max(model_.vocab * (value_ == 4 ? 4 : 6), teacher_ ? teacher_->vocab * 4 : 0);
}

int64_t RunSizes::TeacherToken() const { return teacher_ ? LayerValues(*teacher_) * value_ : 0; }

int64_t RunSizes::Page() const {
  const bool fp8 = spec_.rollout().kv_cache_dtype() == v1::KV_CACHE_DTYPE_FP8;
  const int64_t head = fp8 ? model_.head_dim + 4 : model_.head_dim * value_;
  return model_.layers * kPageTokens * 2 * model_.kv_heads * head;
}

int64_t RunSizes::LayerToken() const {
  const int64_t outputs = q_ + 2 * kv_ + 2 * model_.mlp + 2 * model_.hidden;
  return (LayerValues(model_) + (dora_ ? outputs : 0)) * value_;
}

int64_t RunSizes::RecomputedToken() const {
  return ((dora_ ? 2 : 1) * model_.hidden + (lora_ ? lora_->rank : 0)) * value_;
}

int64_t RunSizes::SelectiveSaving() const {
  const auto has = [&](v1::RecomputeTarget target) {
    return std::ranges::count(spec_.model().ac().targets(), target) > 0;
  };
  return value_ *
         (has(v1::RECOMPUTE_TARGET_NORM) * 2 * model_.hidden + has(v1::RECOMPUTE_TARGET_ATTN) * q_ +
          has(v1::RECOMPUTE_TARGET_ATTN_PROJ) * (2 * q_ + 4 * kv_) +
          has(v1::RECOMPUTE_TARGET_MLP) * 3 * model_.mlp);
}

// A layer's backward pass needs twice as much again as the layer keeps.
int64_t RunSizes::TrainedToken() const {
  const v1::RecomputeSpec& ac = spec_.model().ac();
  const int64_t saving =
      ac.mode() == v1::RECOMPUTE_MODE_FULL ? LayerToken() - RecomputedToken() : SelectiveSaving();
  // The last layer is never recomputed. Offload keeps it, and the one that it is bringing back.
  const int64_t others = offload_ ? std::min<int64_t>(1, model_.layers - 1) : model_.layers - 1;
  const int64_t recomputed = offload_ && ac.freq() > 1 ? 0 : CeilDiv<int64_t>(others, ac.freq());
  return (others + 3) * LayerToken() - recomputed * saving;
}

int64_t RunSizes::LeastTrainedToken() const {
  const v1::RecomputeSpec& ac = spec_.model().ac();
  if (ac.mode() != v1::RECOMPUTE_MODE_AUTO || offload_) return TrainedToken();
  return TrainedToken() - (model_.layers - 1) * (LayerToken() - RecomputedToken());
}

}  // namespace hone
