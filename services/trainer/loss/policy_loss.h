// The default RL loss: an importance-weighted policy gradient inside a trust region on each token's
// probability, plus the squared log-ratio to the sampler.
#pragma once

#include "common/kernels/kernels.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Each is [tokens], fp32.
struct PolicyTokens {
  Tensor logprobs;
  Tensor sampler_logprobs;
  Tensor advantages;
  Tensor weights;
};

// Each is [tokens], and not yet divided by the batch's token count.
struct PolicyTerms {
  Tensor loss;
  Tensor grad;  // of `loss`, with respect to the log-probs
  Tensor mismatch_kl;
  Tensor dropped;  // bool
};

PolicyTerms PolicyLoss(const PolicyTokens& tokens, const v1::LossSpec& spec);

}  // namespace hone
