// Each term of the loss for each token, with its gradient. docs/losses.md has the formulas.
#pragma once

#include "common/kernels/kernels.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Each is [tokens], fp32. A token whose weight is 0 adds exactly 0, whatever its other values are.
struct PolicyTokens {
  Tensor logprobs;
  Tensor sampler_logprobs;
  Tensor advantages;
  Tensor weights;
  Tensor old_logprobs;  // the trainer's, from before the batch's first step
};

// Each is [tokens], weighted, and not yet divided by the batch's token count.
struct PolicyTerms {
  Tensor loss;
  Tensor grad;     // of the sum of `loss`, with respect to the log-probs
  Tensor dropped;  // bool: outside the trust region. Undefined for a term that has none.
};

// `default` and `ipo`: an importance-weighted policy gradient inside a trust region on each token's
// probability, plus the squared log-ratio to the sampler.
PolicyTerms PolicyLoss(const PolicyTokens& tokens, const v1::LossSpec& spec);

// `clip`, with a ratio for each token.
PolicyTerms ClipLoss(const PolicyTokens& tokens, const v1::LossSpec& spec);

// `clip`, with a ratio for each sample, which must be whole. samples: [tokens], int64, each below
// `sample_count`.
PolicyTerms SequenceClipLoss(const PolicyTokens& tokens, const Tensor& samples,
                             int64_t sample_count, const v1::LossSpec& spec);

// The `ref_kl` component: a policy gradient whose advantage is the log-ratio to the teacher.
PolicyTerms TeacherLoss(const PolicyTokens& tokens, const Tensor& teacher_logprobs);

// The k3 estimate of the KL to a reference, times the ratio to the old log-probs.
PolicyTerms ReferenceKl(const PolicyTokens& tokens, const Tensor& reference_logprobs);

PolicyTerms CrossEntropy(const Tensor& logprobs, const Tensor& weights);

inline Tensor MismatchKl(const Tensor& log_ratio) { return log_ratio.expm1() - log_ratio; }

}  // namespace hone
