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

// The first layers, with the experts that a rank gathers.
ModelConfig WithAtMost(int64_t layers, int expert_parts, ModelConfig model) {
  if (model.experts) model.experts->count /= expert_parts;
  if (layers >= model.layers) return model;
  if (model.RoutedPerToken() > 0) model.experts->layers.assign(layers, true);
  model.layers = layers;
  return model;
}

}  // namespace

double CountValues(const TensorShapes& shapes) {
  double count = 0;
  for (const auto& [name, shape] : shapes) {
    count += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
  }
  return count;
}

int64_t FrozenBytes(const ModelConfig& model, bool nf4, int64_t value_bytes) {
  return static_cast<int64_t>(
      CountValues(ModelTensors(model)) * value_bytes -
      (nf4 ? CountValues(Projections(model)) * (value_bytes - kNf4Bytes) : 0));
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
      layer_(CountLayerValues(model, value_bytes, gpu)),
      dora_(lora && lora->dora),
      offload_(gpu && spec.model().ac().has_offload()) {}

int64_t RunSizes::SharedWeights() const {
  const double bases = kept_ + static_cast<double>(split_ ? servers_ : 0);
  return static_cast<int64_t>(
      (lora_ ? bases * FrozenBytes(model_, IsNf4(spec_, model_), value_) : 0) +
      (teacher_ ? kept_ * FrozenBytes(*teacher_, teacher_->nf4, value_) : 0));
}

double RunSizes::TrainedValues() const {
  return CountValues(lora_ ? lora_->Tensors(model_) : ModelTensors(model_));
}

int64_t RunSizes::OptimizerState() const {
  const double state =
      gpu_ ? OptimizerDeviceBytesPerParameter(spec_) : OptimizerBytesPerParameter(spec_);
  const bool residual =
      Compresses(spec_.parallel()) && spec_.parallel().compression().error_feedback();
  return static_cast<int64_t>(TrainedValues() * kept_ * (4 + state + 4 * residual));
}

int64_t RunSizes::OwnWeights() const {
  const int64_t master = spec_.model().optimization_dtype() == v1::STORAGE_DTYPE_BFLOAT16 ? 2 : 4;
  const bool reference = spec_.loss().reference_kl() > 0 && !(lora_ && StartsAsBase(spec_));
  const double trained = master + ((value_ != master) + reference) * value_;
  // A snapshot, and each server's old and new. Weights that leave the process pass through the
  // host.
  const bool sent = !WantsWeightsInMemory(spec_);
  const bool snapshot = Samples(spec_) && trainers_ > 0 && !(sent && gpu_);
  const int64_t served = snapshot + (sent && !gpu_ ? 3 : 2) * servers_;
  return OptimizerState() +
         static_cast<int64_t>(TrainedValues() * (kept_ * trained + served * value_));
}

// Two layers' weights are there at once. So are two layers' gradients, and a third on its way in.
int64_t RunSizes::GatheredWeights() const {
  if (shards_ == 1 && !spec_.parallel().fsdp_cpu_offload()) return 0;
  const v1::ParallelSpec& layout = spec_.parallel();
  const int parts = ExpertParts(layout, layout.trainers(), model_).value_or(1);
  const auto weights = [&](const ModelConfig& model, int expert_parts, bool nf4) {
    const int64_t layers = layout.reshard_after_forward() ? 2 : model.layers;
    return FrozenBytes(WithAtMost(layers, expert_parts, model), nf4, value_);
  };
  const double trained = lora_
                             ? CountValues(lora_->Tensors(model_)) * static_cast<double>(value_ + 4)
                             : CountValues(ModelTensors(WithAtMost(3, parts, model_))) * 4;
  return std::max(weights(model_, parts, IsNf4(spec_, model_)) + static_cast<int64_t>(trained),
                  teacher_ ? weights(*teacher_, /*expert_parts=*/1, teacher_->nf4) : 0);
}

int64_t RunSizes::ExchangedToken() const {
  return spec_.parallel().cp() > 1 ? 3 * 4 * (model_.heads + 2 * model_.kv_heads) * model_.head_dim
                                   : 0;
}

int64_t RunSizes::TrainedLogits(int64_t rows) const {
  // A CPU transposes them for the head's own gradient.
  const bool copied = !gpu_ && (!lora_ || lora_->saved.contains("lm_head"));
  return rows * std::max(model_.vocab * (copied        ? 8
                                         : value_ == 4 ? 4
                                                       : 6),
                         teacher_ ? teacher_->vocab * 4 : 0);
}

int64_t RunSizes::TeacherToken() const {
  return teacher_ ? CountLayerValues(*teacher_, value_, gpu_).all * value_ : 0;
}

int64_t RunSizes::Page() const {
  if (const auto& latent = model_.latent) {
    const int64_t indexers =
        std::count(latent->indexes.begin(), latent->indexes.begin() + model_.layers, true);
    return kPageTokens * value_ *
           (model_.layers * (latent->kv_rank + latent->rotated_dim) + indexers * latent->index_dim);
  }
  const bool fp8 = spec_.rollout().kv_cache_dtype() == v1::KV_CACHE_DTYPE_FP8;
  const int64_t head = fp8 ? model_.head_dim + 4 : model_.head_dim * value_;
  const int64_t layers = model_.layers - model_.RecurrentLayers(model_.layers);
  return std::max<int64_t>(layers * kPageTokens * 2 * model_.kv_heads * head, 1);
}

// Without the fused kernel, a decode step holds copies of one layer's.
int64_t RunSizes::State() const {
  const int64_t layers = model_.RecurrentLayers(model_.layers);
  if (layers == 0) return 0;
  const bool copies = gpu_ && spec_.model().kernels() != v1::KERNELS_FUSED;
  return (layers + 2 * copies) * RecurrentStateBytes(*model_.recurrent, value_);
}

int64_t RunSizes::LayerToken() const {
  return (layer_.all + (dora_ ? layer_.outputs : 0)) * value_;
}

int64_t RunSizes::BackwardToken() const {
  return (LayerToken() - layer_.recurrence * value_) * 3 / 4;
}

int64_t RunSizes::RecomputedToken() const {
  // The choices of routers and indexers are never made again.
  const int64_t choices = (model_.experts ? 40 * model_.experts->active : 0) +
                          (model_.latent ? 4 * model_.latent->index_top_k : 0);
  return ((dora_ ? 2 : 1) * model_.hidden + (lora_ ? lora_->rank : 0)) * value_ + choices;
}

int64_t RunSizes::SelectiveSaving() const {
  const auto has = [&](v1::RecomputeTarget target) {
    return std::ranges::count(spec_.model().ac().targets(), target) > 0;
  };
  return value_ * (has(v1::RECOMPUTE_TARGET_NORM) * 2 * model_.hidden +
                   has(v1::RECOMPUTE_TARGET_ATTN) * layer_.attention +
                   has(v1::RECOMPUTE_TARGET_ATTN_PROJ) * layer_.attention_inputs +
                   has(v1::RECOMPUTE_TARGET_MLP) * layer_.mlp +
                   has(v1::RECOMPUTE_TARGET_MLA_UP_PROJ) * layer_.latent_up +
                   has(v1::RECOMPUTE_TARGET_ROUTED_EXPERTS) * layer_.experts +
                   has(v1::RECOMPUTE_TARGET_LINEAR_ATTN) * layer_.recurrence);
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
