// The SwiGLU MLP.
#include "common/model/block.h"

namespace hone {
namespace {

struct Saved : BlockSaved {
  Projected gate_up;

  void Forget(const Recomputed& parts, SavedLinears& linears) override {
    if (!parts.mlp) return;
    linears[kGateUp] = {};
    gate_up = {};
    // Its adapter's part stays, so that the last product, a third of the MLP, is not needed again.
    linears[kDown].input.reset();
    for (Linear::Saved::Range& range : linears[kDown].ranges) {
      if (range.low_rank.defined())
        range.low_rank = range.low_rank.clone(at::MemoryFormat::Contiguous);
    }
  }

  void List(std::vector<Tensor*>& all) override {
    all.insert(all.end(), {&gate_up.value, &gate_up.low_rank});
  }
};

class Mlp : public Block {
 public:
  explicit Mlp(const Kernels& kernels) : kernels_(kernels) {}

  Projected Forward(const BlockCall& call) const override {
    auto& saved = call.Begin<Saved>();
    saved.gate_up = call.ProjectAgain(kGateUp);
    return call.Project(kDown, kernels_.SwiGlu(saved.gate_up));
  }

  void Recall(const BlockCall& call) const override {
    auto& saved = call.Resume<Saved>();
    if (saved.gate_up.value.defined()) return;
    saved.gate_up = call.ProjectAgain(kGateUp);
    call.input(kDown) = kernels_.SwiGlu(saved.gate_up);
  }

  Tensor Backward(const Tensor& grad, const BlockCall& call, bool need_input) const override {
    const Tensor grad_gate_up =
        kernels_.SwiGluBackward(call.Back(kDown, grad), call.Resume<Saved>().gate_up);
    return call.Back(kGateUp, grad_gate_up, need_input);
  }

 private:
  const Kernels& kernels_;
};

}  // namespace

MadeBlock MakeMlp(const BlockParts& parts) {
  return std::make_shared<Mlp>(*parts.loader.backend.kernels);
}

}  // namespace hone
