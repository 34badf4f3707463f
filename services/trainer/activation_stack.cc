#include "services/trainer/activation_stack.h"

#include <algorithm>

namespace hone {

ActivationStack::ActivationStack(const v1::RecomputeSpec& spec, int64_t auto_layers,
                                 const Decoder& decoder)
    : spec_(spec), auto_layers_(auto_layers), decoder_(decoder) {
  if (spec.has_offload()) offload_.emplace(spec.offload(), decoder.backend().device);
}

Recomputed ActivationStack::PartsOf(int64_t layer) const {
  const bool automatic = spec_.mode() == v1::RECOMPUTE_MODE_AUTO;
  if (automatic ? layer >= auto_layers_ : layer % spec_.freq() != 0) return {};
  const bool whole = automatic || spec_.mode() == v1::RECOMPUTE_MODE_FULL;
  const auto has = [&](v1::RecomputeTarget target) {
    return whole || std::ranges::count(spec_.targets(), target) > 0;
  };
  return {.norms = has(v1::RECOMPUTE_TARGET_NORM),
          .attention_inputs = has(v1::RECOMPUTE_TARGET_ATTN_PROJ),
          .attention = has(v1::RECOMPUTE_TARGET_ATTN),
          .mlp = has(v1::RECOMPUTE_TARGET_MLP),
          .middle = whole,
          .latent_up = has(v1::RECOMPUTE_TARGET_MLA_UP_PROJ),
          .experts = has(v1::RECOMPUTE_TARGET_ROUTED_EXPERTS),
          .recurrence = has(v1::RECOMPUTE_TARGET_LINEAR_ATTN)};
}

void ActivationStack::Push(DecoderLayer::Saved saved) {
  if (layers_.size() + 1 < decoder_.layers().size()) {
    saved.Forget(PartsOf(std::ssize(layers_)));
    if (offload_) offload_->Park(saved.Activations());
  }
  layers_.push_back(std::move(saved));
}

DecoderLayer::Saved ActivationStack::Pop(const Pass& pass) {
  DecoderLayer::Saved saved = std::move(layers_.back());
  layers_.pop_back();
  if (offload_) {
    offload_->Await();
    // The layer before comes back while this one's backward pass runs.
    if (!layers_.empty()) offload_->Fetch(layers_.back().Activations());
  }
  decoder_.layers()[layers_.size()].Recall(pass, saved);
  return saved;
}

}  // namespace hone
