#include "common/model/decoder_layer.h"

#include "common/base/status.h"

namespace hone {

absl::StatusOr<DecoderLayer> DecoderLayer::Load(const ModelConfig& config, int64_t index,
                                                const WeightLoader& loader,
                                                const DecoderLayer* base) {
  const Kernels& kernels = *loader.backend.kernels;
  const auto sites = LayerModules(config, index);
  std::vector<Stack> stacks = LayerStacks(config, index);
  for (int site = 0; loader.quantized && site < kSiteCount; ++site)
    stacks[kLayerNorms + 2 * site] = {};
  HONE_ASSIGN_OR_RETURN(const std::vector<Weight> weights, loader.LoadLayer(stacks, index));

  DecoderLayer layer = base != nullptr ? *base : DecoderLayer();
  if (base == nullptr) {
    layer.backend_ = loader.backend;
    layer.index_ = index;
    layer.heads_ = {.heads = config.heads, .kv_heads = config.kv_heads, .dim = config.head_dim};
  }
  auto weight = weights.begin();
  for (RmsNorm* target :
       {&layer.attention_norm_, &layer.mlp_norm_, &layer.heads_.q_norm, &layer.heads_.k_norm}) {
    if (base == nullptr || weight->value.defined()) *target = {*weight, config.norm_epsilon};
    ++weight;
  }
  for (int site = 0; site < kSiteCount; ++site, weight += 2) {
    const Stack stack = sites[site].Weights();
    Projection matrix = {.grad = weight->grad};
    if (loader.quantized) {
      HONE_ASSIGN_OR_RETURN(matrix.matrix, loader.LoadQuantized(stack, index));
    } else if (weight->value.defined()) {
      matrix.matrix = kernels.LayerMatrix(weight->value, loader.IsFixed(*weight));
    }
    Linear& linear = layer.linears_[site];
    if (base == nullptr)
      linear = Linear(kernels, index, static_cast<Site>(site), stack.Shape()[0], {}, {});
    if (matrix.matrix) linear.Replace(std::move(matrix));
    if (weight[1].value.defined()) linear.Replace(weight[1]);
  }
  return layer;
}

Stream DecoderLayer::Forward(const Stream& in, const Pass& pass, Saved& saved) const {
  const Kernels& kernels = *backend_.kernels;
  const auto project = [&](Site site, const Tensor& x) {
    return linears_[site].Forward(x, pass.adapters, saved.linears[site]);
  };

  const Normed first = kernels.AddRmsNorm(in.residual, in.delta, attention_norm_);
  saved.before_attention = first.sum;
  saved.fused_qkv = project(kQkv, first.normed);
  const Projected mixed = project(kAttentionOutput, Attend(pass, saved).flatten(1));

  const Normed second = kernels.AddRmsNorm(first.sum, mixed, mlp_norm_);
  saved.before_mlp = second.sum;
  saved.gate_up = project(kGateUp, second.normed);
  return {second.sum, project(kDown, kernels.SwiGlu(saved.gate_up))};
}

Tensor DecoderLayer::Attend(const Pass& pass, Saved& saved) const {
  const Kernels& kernels = *backend_.kernels;
  saved.qkv = pass.states.empty() ? kernels.SplitQkv(saved.fused_qkv, heads_, pass.rotation)
                                  : kernels.SplitAndStoreQkv(saved.fused_qkv, heads_, pass.rotation,
                                                             pass.slots, pass.states[index_].kv);
  if (pass.paged != nullptr) return pass.paged->Forward(saved.qkv.q, pass.states[index_].kv);
  saved.attended = pass.packed->Forward(saved.qkv);
  return saved.attended.out;
}

Tensor DecoderLayer::Backward(const Tensor& grad, const Pass& pass, const Saved& saved,
                              bool need_input) const {
  const Kernels& kernels = *backend_.kernels;
  need_input |= attention_norm_.weight.grad.defined();
  const auto back = [&](Site site, const Tensor& g, bool needed = true) {
    return linears_[site].Backward(g, pass.adapters, saved.linears[site], needed);
  };

  const Tensor grad_gate_up = kernels.SwiGluBackward(back(kDown, grad), saved.gate_up);
  const Tensor grad_middle =
      kernels.AddRmsNormBackward(back(kGateUp, grad_gate_up), grad, saved.before_mlp, mlp_norm_);

  const Tensor grad_mixed = back(kAttentionOutput, grad_middle).view_as(saved.attended.out);
  const Qkv grad_qkv = pass.packed->Backward(grad_mixed, saved.qkv, saved.attended);
  const Tensor grad_normed = back(
      kQkv, kernels.SplitQkvBackward(grad_qkv, saved.fused_qkv, heads_, pass.rotation), need_input);
  if (!need_input) return {};
  return kernels.AddRmsNormBackward(grad_normed, grad_middle, saved.before_attention,
                                    attention_norm_);
}

LayerState DecoderLayer::AllocateState(int64_t pages, bool fp8) const {
  const auto pool = [&](int64_t width, at::ScalarType type) {
    return at::empty({pages * kPageTokens, heads_.kv_heads, width}, backend_.options().dtype(type));
  };
  const at::ScalarType type = fp8 ? at::kFloat8_e4m3fn : backend_.dtype;
  return {{pool(heads_.dim, type), pool(heads_.dim, type), fp8 ? pool(2, at::kFloat) : Tensor()}};
}

}  // namespace hone
