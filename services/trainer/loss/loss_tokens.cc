#include "services/trainer/loss/loss_tokens.h"

#include <algorithm>
#include <cmath>

namespace hone {

int64_t Divisor(const BatchCounts& counts) {
  if (counts.rl > 0) return counts.rl;
  return counts.ref_kl > 0 ? counts.ref_kl : std::max<int64_t>(counts.ce, 1);
}

double SampleShare(const BatchCounts& counts, const v1::LossSpec& spec, int32_t sample) {
  if (spec.aggregate() != v1::LOSS_SCOPE_SEQUENCE) return 1;
  return static_cast<double>(counts.rl) /
         static_cast<double>(counts.sample_rl[sample] * counts.rl_samples);
}

LossTokens LossTokens::Gather(const v1::TokenForest& forest, const BatchCounts& counts,
                              const v1::LossSpec& spec, std::span<const TokenPlace> places,
                              at::Device device) {
  const auto gather = [&](const auto& value_at) {
    std::vector<decltype(value_at(TokenPlace()))> values;
    values.reserve(places.size());
    for (const TokenPlace place : places) values.push_back(value_at(place));
    return ToDevice(values, device);
  };
  using Stream = const google::protobuf::RepeatedField<float>& (v1::Segment::*)() const;
  const auto stream = [&](Stream of, double scale = 1) {
    return gather([&](TokenPlace at) {
      return static_cast<float>(scale * ValueAt((forest.segments(at.segment).*of)(), at.index));
    });
  };
  const auto divisor = static_cast<double>(Divisor(counts));

  LossTokens tokens = {.places = places};
  if (counts.ce > 0) tokens.ce_weights = stream(&v1::Segment::ce_weights, divisor / counts.ce);
  if (counts.ref_kl > 0) {
    tokens.ref_kl_weights = stream(&v1::Segment::ref_kl_weights, divisor / counts.ref_kl);
  }
  if (counts.rl + counts.ref_kl > 0) tokens.sampler_logprobs = stream(&v1::Segment::logprobs);
  if (counts.rl == 0) return tokens;

  tokens.advantages = stream(&v1::Segment::advantages);
  tokens.rl_weights = gather([&](TokenPlace at) {
    const float weight = ValueAt(forest.segments(at.segment).rl_weights(), at.index);
    if (weight == 0) return 0.0F;
    return static_cast<float>(weight * SampleShare(counts, spec, counts.sample_of[at.segment]));
  });
  const auto old_of = [&](TokenPlace at) {
    const auto& old = forest.segments(at.segment).old_logprobs();
    return old.empty() ? NAN : old[at.index];
  };
  if (std::ranges::any_of(places, [&](TokenPlace at) { return !std::isnan(old_of(at)); })) {
    tokens.old_logprobs = gather(old_of);
  }
  if (spec.ratio() == v1::LOSS_SCOPE_SEQUENCE) {
    tokens.samples = gather([&](TokenPlace at) { return int64_t{counts.sample_of[at.segment]}; });
  }
  return tokens;
}

LossTokens LossTokens::Map(absl::FunctionRef<Tensor(const Tensor&)> pick) const {
  LossTokens part = *this;
  part.places = {};
  for (Tensor* tensor : {&part.rl_weights, &part.ce_weights, &part.ref_kl_weights,
                         &part.sampler_logprobs, &part.advantages, &part.old_logprobs,
                         &part.samples, &part.reference_logprobs, &part.teacher_logprobs}) {
    if (tensor->defined()) *tensor = pick(*tensor);
  }
  return part;
}

PolicyTokens LossTokens::With(const Tensor& logprobs, const Tensor& weights) const {
  return {
      logprobs, sampler_logprobs, advantages, weights,
      old_logprobs.defined() ? at::where(old_logprobs.isnan(), logprobs, old_logprobs) : logprobs};
}

}  // namespace hone
