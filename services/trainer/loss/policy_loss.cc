#include "services/trainer/loss/policy_loss.h"

namespace hone {
namespace {

constexpr double kTeacherMaskLow = 0.2;
constexpr double kTeacherKlTau = 1e-3;

// Masks are selects and not products, so that an infinite ratio on a masked token gives 0, not NaN.
PolicyTerms Weighted(const Tensor& weights, const Tensor& loss, const Tensor& grad,
                     const Tensor& dropped = {}) {
  const Tensor outside = weights == 0;
  return {.loss = (weights * loss).masked_fill_(outside, 0),
          .grad = (weights * grad).masked_fill_(outside, 0),
          .dropped = dropped.defined() ? dropped.masked_fill(outside, false) : dropped};
}

Tensor Rise(const PolicyTokens& tokens) {
  return tokens.logprobs.exp() - tokens.sampler_logprobs.exp();
}

PolicyTerms InTrustRegion(const PolicyTokens& tokens, const Tensor& advantages,
                          const Tensor& dropped, double kl_tau) {
  const Tensor log_ratio = tokens.logprobs - tokens.sampler_logprobs;
  const Tensor gain = (advantages * log_ratio.exp()).masked_fill(dropped | (advantages == 0), 0);
  return Weighted(tokens.weights, kl_tau * log_ratio.square() - gain, 2 * kl_tau * log_ratio - gain,
                  dropped);
}

// -min(ratio * A, clamp(ratio) * A). Its gradient is by `log_ratio`.
PolicyTerms Clipped(const PolicyTokens& tokens, const Tensor& log_ratio, const v1::LossSpec& spec) {
  const Tensor& advantages = tokens.advantages;
  const double low = 1 - spec.clip_low();
  const double high = 1 + spec.clip_high();
  const Tensor ratio = log_ratio.exp();
  const Tensor clipped = ((advantages > 0) & (ratio > high)) | ((advantages < 0) & (ratio < low));
  const Tensor loss = (-advantages * at::where(clipped, ratio.clamp(low, high), ratio))
                          .masked_fill(advantages == 0, 0);
  return Weighted(tokens.weights, loss, loss.masked_fill(clipped, 0), clipped);
}

}  // namespace

PolicyTerms PolicyLoss(const PolicyTokens& tokens, const v1::LossSpec& spec) {
  const Tensor rise = Rise(tokens);
  const Tensor dropped = spec.type() == v1::LOSS_TYPE_IPO
                             ? rise.abs() > spec.ipo_threshold()
                             : at::where(tokens.advantages > 0, rise > spec.dppo_mask_high(),
                                         rise < -spec.dppo_mask_low());
  return InTrustRegion(tokens, spec.adv_tau() * tokens.advantages, dropped, spec.kl_tau());
}

PolicyTerms ClipLoss(const PolicyTokens& tokens, const v1::LossSpec& spec) {
  return Clipped(tokens, tokens.logprobs - tokens.old_logprobs, spec);
}

PolicyTerms SequenceClipLoss(const PolicyTokens& tokens, const Tensor& samples,
                             int64_t sample_count, const v1::LossSpec& spec) {
  const Tensor outside = tokens.weights == 0;
  // In double, so that the order of a sample's tokens does not show.
  const auto sample_sum = [&](const Tensor& x) {
    return at::zeros({sample_count}, x.options().dtype(at::kDouble))
        .index_add_(0, samples, x.to(at::kDouble).masked_fill(outside, 0))
        .index_select(0, samples);
  };
  const Tensor lengths = sample_sum(at::ones_like(tokens.weights));
  const auto sample_mean = [&](const Tensor& x) {
    return (sample_sum(x) / lengths).to(at::kFloat).masked_fill_(outside, 0);
  };
  PolicyTerms terms = Clipped(tokens, sample_mean(tokens.logprobs - tokens.old_logprobs), spec);
  terms.grad = sample_mean(terms.grad);
  return terms;
}

PolicyTerms TeacherLoss(const PolicyTokens& tokens, const Tensor& teacher_logprobs) {
  return InTrustRegion(tokens, teacher_logprobs - tokens.logprobs, Rise(tokens) < -kTeacherMaskLow,
                       kTeacherKlTau);
}

PolicyTerms ReferenceKl(const PolicyTokens& tokens, const Tensor& reference_logprobs) {
  const Tensor gap = reference_logprobs - tokens.logprobs;
  const Tensor ratio = (tokens.logprobs - tokens.old_logprobs).exp();
  return Weighted(tokens.weights, MismatchKl(gap) * ratio, -gap * ratio);
}

PolicyTerms CrossEntropy(const Tensor& logprobs, const Tensor& weights) {
  return Weighted(weights, -logprobs, at::full_like(logprobs, -1));
}

}  // namespace hone
