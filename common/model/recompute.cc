// How a DecoderLayer lets its activations go, and computes them again.
#include "common/model/decoder_layer.h"

namespace hone {

void DecoderLayer::Saved::Forget(const Recomputed& parts) {
  if (parts.norms) linears[kQkv].input = linears[kGateUp].input = Tensor();
  mixer->Forget(parts, linears);
  if (parts.middle) {
    before_mlp.reset();
    linears[kAttentionOutput].ranges.clear();
  }
  mlp->Forget(parts, linears);
}

std::vector<Tensor*> DecoderLayer::Saved::Activations() {
  std::vector<Tensor*> all = {&before_attention};
  mixer->List(all);
  all.push_back(&before_mlp);
  mlp->List(all);
  for (Linear::Saved& linear : linears) {
    all.push_back(&linear.input);
    for (Linear::Saved::Range& range : linear.ranges)
      all.insert(all.end(), {&range.low_rank, &range.unscaled});
  }
  std::erase_if(all, [](const Tensor* tensor) { return !tensor->defined(); });
  return all;
}

void DecoderLayer::Recall(const Pass& pass, Saved& saved) const {
  const BlockCall mixer = {pass, linears_, saved.linears, saved.mixer};
  if (!mixer.input(kQkv).defined()) {
    mixer.input(kQkv) = kernels_->AddRmsNorm(saved.before_attention, {}, attention_norm_).normed;
  }
  mixer_->Recall(mixer);

  const BlockCall mlp = {pass, linears_, saved.linears, saved.mlp};
  if (!mlp.input(kGateUp).defined()) {
    const Normed second =
        saved.before_mlp.defined()
            ? kernels_->AddRmsNorm(saved.before_mlp, {}, mlp_norm_)
            : kernels_->AddRmsNorm(saved.before_attention, mixer.ProjectAgain(kAttentionOutput),
                                   mlp_norm_);
    saved.before_mlp = second.sum;
    mlp.input(kGateUp) = second.normed;
  }
  mlp_->Recall(mlp);
}

}  // namespace hone
