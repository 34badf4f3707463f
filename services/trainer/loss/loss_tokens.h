// What the loss reads about some of a batch's trained tokens, on the device.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "services/trainer/loss/batch_counts.h"
#include "services/trainer/loss/policy_loss.h"

namespace hone {

// Each tensor is [tokens], or undefined if nothing in the batch needs it.
struct LossTokens {
  std::span<const TokenPlace> places;

  // Scaled so that the loss is the sum of all weighted terms over the one `Divisor`.
  Tensor rl_weights;
  Tensor ce_weights;
  Tensor ref_kl_weights;

  Tensor sampler_logprobs;
  Tensor advantages;
  Tensor old_logprobs;  // NaN where the batch has none
  Tensor samples;       // int64

  // For the caller to fill.
  Tensor reference_logprobs;
  Tensor teacher_logprobs;

  static LossTokens Gather(const v1::TokenForest& forest, const BatchCounts& counts,
                           const v1::LossSpec& spec, std::span<const TokenPlace> places,
                           at::Device device);

  // Some of the tokens, without their places. `pick` takes them from each tensor.
  LossTokens Map(absl::FunctionRef<Tensor(const Tensor&)> pick) const;
  PolicyTokens With(const Tensor& logprobs, const Tensor& weights) const;
};

// The count of the batch's main component, so that a loss of one component scales no weight.
int64_t Divisor(const BatchCounts& counts);

// What `loss.aggregate` makes of a weight of 1 in that sample, which has a part in `counts.rl`.
double SampleShare(const BatchCounts& counts, const v1::LossSpec& spec, int32_t sample);

}  // namespace hone
