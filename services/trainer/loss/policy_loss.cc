#include "services/trainer/loss/policy_loss.h"

namespace hone {

PolicyTerms PolicyLoss(const PolicyTokens& tokens, const v1::LossSpec& spec) {
  const Tensor log_ratio = tokens.logprobs - tokens.sampler_logprobs;
  const Tensor rise = tokens.logprobs.exp() - tokens.sampler_logprobs.exp();
  const Tensor dropped =
      at::where(tokens.advantages > 0, rise > spec.dppo_mask_high(), rise < -spec.dppo_mask_low());
  // A select and not a product, so that an infinite ratio on a dropped token gives 0 and not NaN.
  const Tensor gain = (spec.adv_tau() * tokens.advantages * log_ratio.exp())
                          .masked_fill(dropped | (tokens.advantages == 0), 0);
  return {.loss = tokens.weights * (spec.kl_tau() * log_ratio.square() - gain),
          .grad = tokens.weights * (2 * spec.kl_tau() * log_ratio - gain),
          .mismatch_kl = log_ratio.expm1() - log_ratio,
          .dropped = dropped};
}

}  // namespace hone
