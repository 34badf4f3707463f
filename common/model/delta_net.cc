// Gated DeltaNet: a state of fixed size in place of attention's keys and values.
#include "common/kernels/reference/delta_chunks.h"
#include "common/model/block.h"

namespace hone {
namespace {

struct Saved : BlockSaved {
  Tensor input;
  DeltaChunks::Result result;

  void Forget(const Recomputed& parts, SavedLinears& linears) override {
    if (parts.attention_inputs) {
      linears[kQkv] = {};
      input.reset();
    }
    if (parts.recurrence) {
      result = {};
      linears[kAttentionOutput].input.reset();
    }
  }

  void List(std::vector<Tensor*>& all) override {
    all.insert(all.end(), {&input, &result.out, &result.states});
  }
};

struct Notes : MixerNotes, DeltaChunks {
  using DeltaChunks::DeltaChunks;
};

class DeltaNet : public Block {
 public:
  DeltaNet(const BlockParts& parts, const RecurrentConfig& net)
      : backend_(parts.loader.backend),
        kernels_(*backend_.kernels),
        layer_(parts.layer),
        layout_{net.key_heads,         net.value_heads,           net.key_dim,
                net.value_dim,         parts.loose[kConvolution], parts.loose[kDecayLog],
                parts.loose[kStepBias]},
        norm_{parts.loose[kStateNorm], parts.config.norm_epsilon} {}

  Projected Forward(const BlockCall& call) const override {
    const Pass& pass = call.pass;
    auto& saved = call.Begin<Saved>();
    saved.input = Settled(kernels_, call.ProjectAgain(kQkv));
    const RecurrentState state =
        pass.states.empty() ? RecurrentState() : pass.states[layer_].recurrent;
    if (pass.paged != nullptr && pass.extensions.empty()) {
      saved.result.out = kernels_.DeltaStep(saved.input, layout_, state, pass.state_slots);
    } else {
      saved.result = Chunks(pass).Forward(saved.input, layout_, state, pass.state_slots);
    }
    return call.Project(kAttentionOutput, Gated(saved));
  }

  void Recall(const BlockCall& call) const override {
    auto& saved = call.Resume<Saved>();
    if (!saved.input.defined()) saved.input = Settled(kernels_, call.ProjectAgain(kQkv));
    if (saved.result.out.defined()) return;
    saved.result = Chunks(call.pass).Forward(saved.input, layout_);
    call.input(kAttentionOutput) = Gated(saved);
  }

  Tensor Backward(const Tensor& grad, const BlockCall& call, bool need_input) const override {
    const auto& saved = call.Resume<Saved>();
    const Tensor grad_gated = call.Back(kAttentionOutput, grad);
    const Tensor gate = Gate(saved.input);
    const Tensor grad_input = at::empty(saved.input.sizes(), saved.input.options());
    Gate(grad_input).copy_(at::silu_backward(grad_gated * Normalised(saved), gate));
    const Tensor out = saved.result.out.flatten(0, 1);
    const Tensor grad_out = kernels_.AddRmsNormBackward((grad_gated * at::silu(gate)).view_as(out),
                                                        /*grad_sum=*/{}, out, norm_);
    Chunks(call.pass).Backward(grad_out.unflatten(0, {-1, layout_.value_heads}), saved.input,
                               saved.result.states, layout_, grad_input);
    return call.Back(kQkv, grad_input, need_input);
  }

  // The padding's slot is read before it is written.
  LayerState AllocateState(const StateSizes& sizes) const override {
    const RecurrentState state = {
        at::empty({sizes.slots, layout_.value_heads, layout_.key_dim, layout_.value_dim},
                  backend_.options().dtype(at::kFloat)),
        at::empty({sizes.slots, layout_.history(), layout_.channels()}, backend_.options())};
    state.matrices[-1].zero_();
    state.history[-1].zero_();
    return {.recurrent = state};
  }

 private:
  const DeltaChunks& Chunks(const Pass& pass) const {
    if (!pass.notes) {
      std::vector<PackedSegment> extended;
      for (const PagedExtension& extension : pass.extensions) {
        const int32_t begin = extended.empty() ? 0 : extended.back().end;
        extended.push_back({begin, begin + extension.rows, begin + extension.rows});
      }
      const bool resumes = !extended.empty();
      pass.notes = std::make_unique<Notes>(resumes ? extended : pass.segments, layout_, resumes,
                                           backend_.device);
    }
    return static_cast<const Notes&>(*pass.notes);
  }

  Tensor Gate(const Tensor& input) const {
    return input.narrow(1, layout_.channels(), layout_.values());
  }
  Tensor Normalised(const Saved& saved) const {
    return kernels_.AddRmsNorm(saved.result.out.flatten(0, 1), {}, norm_)
        .normed.view({-1, layout_.values()});
  }
  Tensor Gated(const Saved& saved) const {
    return Normalised(saved).mul_(at::silu(Gate(saved.input)));
  }

  const Backend backend_;
  const Kernels& kernels_;
  const int64_t layer_;
  const DeltaLayout layout_;
  const RmsNorm norm_;  // with no offset, unlike the model's others
};

}  // namespace

MadeBlock MakeDeltaNet(const BlockParts& parts) {
  return std::make_shared<DeltaNet>(parts, *parts.config.recurrent);
}

}  // namespace hone
