#include "common/model/decoder_layer.h"

#include "common/base/status.h"

namespace hone {

absl::Status DecoderLayer::LoadWeights(const ModelConfig& config, int64_t index,
                                       const WeightLoader& loader) {
  const auto sites = LayerModules(config, index);
  std::vector<Stack> stacks = LayerStacks(config, index);
  for (int site = 0; loader.quantized && site < kSiteCount; ++site)
    stacks[kLooseCount + 2 * site] = {};
  HONE_ASSIGN_OR_RETURN(const std::vector<Weight> weights, loader.LoadLayer(stacks, index));

  auto weight = weights.begin();
  for (Weight& target : loose_) {
    if (weight->value.defined()) target = *weight;
    ++weight;
  }
  for (int site = 0; site < kSiteCount; ++site, weight += 2) {
    const Stack stack = sites[site].Weights();
    if (stack.parts.empty()) continue;
    Projection matrix = {.grad = weight->grad};
    if (loader.quantized) {
      HONE_ASSIGN_OR_RETURN(matrix.matrix, loader.LoadQuantized(stack, index));
    } else if (weight->value.defined()) {
      matrix.matrix = kernels_->LayerMatrix(weight->value, loader.IsFixed(*weight));
    }
    Linear& linear = linears_[site];
    if (!linear.base())
      linear = Linear(*kernels_, index, static_cast<Site>(site), stack.Shape()[0], {}, {});
    if (matrix.matrix) linear.Replace(std::move(matrix));
    if (weight[1].value.defined()) linear.Replace(weight[1]);
  }
  return absl::OkStatus();
}

absl::StatusOr<DecoderLayer> DecoderLayer::Load(const ModelConfig& config, int64_t index,
                                                const WeightLoader& loader,
                                                const DecoderLayer* base) {
  DecoderLayer layer = base != nullptr ? *base : DecoderLayer();
  if (base == nullptr) layer.kernels_ = loader.backend.kernels;
  HONE_RETURN_IF_ERROR(layer.LoadWeights(config, index, loader));

  BlockParts parts = {config, index, loader, layer.loose_, layer.mixer_.get()};
  layer.attention_norm_ = parts.Norm(kMixerNorm);
  layer.mlp_norm_ = parts.Norm(kMlpNorm);
  HONE_ASSIGN_OR_RETURN(layer.mixer_, config.IsRecurrent(index) ? MakeDeltaNet(parts)
                                      : config.latent           ? MakeLatentAttention(parts)
                                                                : MakeAttention(parts));
  parts.base = layer.mlp_.get();
  HONE_ASSIGN_OR_RETURN(layer.mlp_, config.HasExperts(index) ? MakeExperts(parts) : MakeMlp(parts));
  return layer;
}

Stream DecoderLayer::Forward(const Stream& in, const Pass& pass, Saved& saved) const {
  const Normed first = kernels_->AddRmsNorm(in.residual, in.delta, attention_norm_);
  saved.before_attention = first.sum;
  saved.linears[kQkv].input = first.normed;
  const Projected mixed = mixer_->Forward({pass, linears_, saved.linears, saved.mixer});

  const Normed second = kernels_->AddRmsNorm(first.sum, mixed, mlp_norm_);
  saved.before_mlp = second.sum;
  saved.linears[kGateUp].input = second.normed;
  return {second.sum, mlp_->Forward({pass, linears_, saved.linears, saved.mlp})};
}

Tensor DecoderLayer::Backward(const Tensor& grad, const Pass& pass, Saved saved,
                              bool need_input) const {
  need_input |= attention_norm_.weight.grad.defined();
  const Tensor grad_middle = kernels_->AddRmsNormBackward(
      mlp_->Backward(grad, {pass, linears_, saved.linears, saved.mlp}, /*need_input=*/true), grad,
      saved.before_mlp, mlp_norm_);
  const Tensor grad_normed =
      mixer_->Backward(grad_middle, {pass, linears_, saved.linears, saved.mixer}, need_input);
  if (!need_input) return {};
  return kernels_->AddRmsNormBackward(grad_normed, grad_middle, saved.before_attention,
                                      attention_norm_);
}

}  // namespace hone
