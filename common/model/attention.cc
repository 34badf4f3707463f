// Grouped-query attention, whose output may be gated.
#include "common/model/block.h"

namespace hone {
namespace {

struct Saved : BlockSaved {
  Projected fused;
  Qkv qkv;
  Attended attended;

  void Forget(const Recomputed& parts, SavedLinears& linears) override {
    if (parts.attention_inputs) {
      linears[kQkv] = {};
      fused = {};
      qkv = {};
    }
    if (parts.attention) {
      attended = {};
      linears[kAttentionOutput].input.reset();
    }
  }

  void List(std::vector<Tensor*>& all) override {
    all.insert(all.end(), {&fused.value, &fused.low_rank, &qkv.q, &qkv.k, &qkv.v, &qkv.gate,
                           &attended.out, &attended.lse});
  }
};

Tensor Gated(const Tensor& out, const Tensor& gate) {
  return (gate.defined() ? out * gate.sigmoid() : out).flatten(1);
}

class Attention : public Block {
 public:
  explicit Attention(const BlockParts& parts)
      : backend_(parts.loader.backend),
        layer_(parts.layer),
        heads_{parts.config.heads,     parts.config.kv_heads, parts.config.head_dim,
               parts.Norm(kQueryNorm), parts.Norm(kKeyNorm),  parts.config.gated_attention} {}

  Projected Forward(const BlockCall& call) const override {
    const Kernels& kernels = *backend_.kernels;
    const Pass& pass = call.pass;
    auto& saved = call.Begin<Saved>();
    saved.fused = call.ProjectAgain(kQkv);
    saved.qkv = pass.states.empty() ? kernels.SplitQkv(saved.fused, heads_, pass.rotation)
                                    : kernels.SplitAndStoreQkv(saved.fused, heads_, pass.rotation,
                                                               pass.slots, pass.states[layer_].kv);
    saved.attended = pass.paged != nullptr
                         ? Attended{pass.paged->Forward(saved.qkv.q, pass.states[layer_].kv)}
                         : pass.packed->Forward(saved.qkv);
    return call.Project(kAttentionOutput, Gated(saved.attended.out, saved.qkv.gate));
  }

  void Recall(const BlockCall& call) const override {
    auto& saved = call.Resume<Saved>();
    if (!saved.fused.value.defined()) {
      saved.fused = call.ProjectAgain(kQkv);
      saved.qkv = backend_.kernels->SplitQkv(saved.fused, heads_, call.pass.rotation);
    }
    if (saved.attended.out.defined()) return;
    saved.attended = call.pass.packed->Forward(saved.qkv);
    call.input(kAttentionOutput) = Gated(saved.attended.out, saved.qkv.gate);
  }

  Tensor Backward(const Tensor& grad, const BlockCall& call, bool need_input) const override {
    const auto& saved = call.Resume<Saved>();
    Tensor grad_out = call.Back(kAttentionOutput, grad).view_as(saved.attended.out);
    Tensor grad_gate;
    if (heads_.gated) {
      const Tensor opened = saved.qkv.gate.sigmoid();
      grad_gate = at::sigmoid_backward(grad_out * saved.attended.out, opened).contiguous();
      grad_out = grad_out * opened;
    }
    Qkv grad_qkv = call.pass.packed->Backward(grad_out, saved.qkv, saved.attended);
    grad_qkv.gate = grad_gate;
    return call.Back(
        kQkv, backend_.kernels->SplitQkvBackward(grad_qkv, saved.fused, heads_, call.pass.rotation),
        need_input);
  }

  LayerState AllocateState(const StateSizes& sizes) const override {
    const auto pool = [&](int64_t width, at::ScalarType type) {
      return at::empty({sizes.pages * kPageTokens, heads_.kv_heads, width},
                       backend_.options().dtype(type));
    };
    const at::ScalarType type = sizes.fp8 ? at::kFloat8_e4m3fn : backend_.dtype;
    return {{pool(heads_.dim, type), pool(heads_.dim, type),
             sizes.fp8 ? pool(2, at::kFloat) : Tensor()}};
  }

 private:
  const Backend backend_;
  const int64_t layer_;
  const HeadLayout heads_;
};

}  // namespace

MadeBlock MakeAttention(const BlockParts& parts) { return std::make_shared<Attention>(parts); }

}  // namespace hone
