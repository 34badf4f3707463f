// How a DecoderLayer lets its activations go, and computes them again.
#include "common/model/decoder_layer.h"

namespace hone {

void DecoderLayer::Saved::Forget(const Recomputed& parts) {
  if (parts.norms) linears[kQkv].input = linears[kGateUp].input = Tensor();
  if (parts.attention_inputs) {
    linears[kQkv] = {};
    fused_qkv = {};
    qkv = {};
  }
  if (parts.attention) {
    attended = {};
    linears[kAttentionOutput].input.reset();
  }
  if (parts.middle) {
    before_mlp.reset();
    linears[kAttentionOutput].ranges.clear();
  }
  if (parts.mlp) {
    linears[kGateUp] = {};
    gate_up = {};
    // Its adapter's part stays, so that the last product, a third of the MLP, is not needed again.
    linears[kDown].input.reset();
    for (Linear::Saved::Range& range : linears[kDown].ranges) {
      if (range.low_rank.defined())
        range.low_rank = range.low_rank.clone(at::MemoryFormat::Contiguous);
    }
  }
}

std::vector<Tensor*> DecoderLayer::Saved::Activations() {
  std::vector<Tensor*> all = {&before_attention,
                              &fused_qkv.value,
                              &fused_qkv.low_rank,
                              &qkv.q,
                              &qkv.k,
                              &qkv.v,
                              &attended.out,
                              &attended.lse,
                              &before_mlp,
                              &gate_up.value,
                              &gate_up.low_rank};
  for (Linear::Saved& linear : linears) {
    all.push_back(&linear.input);
    for (Linear::Saved::Range& range : linear.ranges)
      all.insert(all.end(), {&range.low_rank, &range.unscaled});
  }
  std::erase_if(all, [](const Tensor* tensor) { return !tensor->defined(); });
  return all;
}

void DecoderLayer::Recall(const Pass& pass, Saved& saved) const {
  const Kernels& kernels = *backend_.kernels;
  const auto input = [&](Site site) -> Tensor& { return saved.linears[site].input; };
  const auto project = [&](Site site) {
    return linears_[site].Forward(Tensor(input(site)), pass.adapters, saved.linears[site]);
  };

  if (!input(kQkv).defined()) {
    input(kQkv) = kernels.AddRmsNorm(saved.before_attention, {}, attention_norm_).normed;
  }
  if (!saved.fused_qkv.value.defined()) {
    saved.fused_qkv = project(kQkv);
    saved.qkv = kernels.SplitQkv(saved.fused_qkv, heads_, pass.rotation);
  }
  if (!saved.attended.out.defined()) {
    saved.attended = pass.packed->Forward(saved.qkv);
    input(kAttentionOutput) = saved.attended.out.flatten(1);
  }
  if (!input(kGateUp).defined()) {
    const Normed second =
        saved.before_mlp.defined()
            ? kernels.AddRmsNorm(saved.before_mlp, {}, mlp_norm_)
            : kernels.AddRmsNorm(saved.before_attention, project(kAttentionOutput), mlp_norm_);
    saved.before_mlp = second.sum;
    input(kGateUp) = second.normed;
  }
  if (!saved.gate_up.value.defined()) {
    saved.gate_up = project(kGateUp);
    input(kDown) = kernels.SwiGlu(saved.gate_up);
  }
}

}  // namespace hone
