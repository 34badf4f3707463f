#include "common/spec/rules.h"

namespace hone {

void CheckLoss(const v1::RunSpec& spec, Rules& rules) {
  const v1::LossSpec& loss = spec.loss();
  rules.AtLeast("loss.dppo_mask_low", loss.dppo_mask_low(), 0);
  rules.AtLeast("loss.dppo_mask_high", loss.dppo_mask_high(), 0);
  rules.AtLeast("loss.adv_tau", loss.adv_tau(), 0);
  rules.AtLeast("loss.kl_tau", loss.kl_tau(), 0);
}

}  // namespace hone
