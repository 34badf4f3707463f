#include "services/trainer/loss/custom_terms.h"

#include <array>

#include "common/base/status.h"
#include "common/python/custom_loss.h"

namespace hone {
namespace {

std::vector<float> Pick(const Tensor& on_host, const std::vector<int64_t>& indexes) {
  std::vector<float> values;
  if (!on_host.defined()) return values;
  const auto all = on_host.accessor<float, 1>();
  for (const int64_t index : indexes) values.push_back(all[index]);
  return values;
}

}  // namespace

absl::StatusOr<PolicyTerms> CustomTerms::Compute(const LossTokens& tokens, const Tensor& logprobs) {
  std::map<int32_t, std::vector<int64_t>> members;  // by sample
  std::vector<float> unscaled;
  for (const TokenPlace place : tokens.places) {
    const float weight = ValueAt(forest_.segments(place.segment).rl_weights(), place.index);
    if (weight != 0) members[counts_.sample_of[place.segment]].push_back(std::ssize(unscaled));
    unscaled.push_back(weight);
  }
  const auto host = [](const Tensor& x) { return x.defined() ? x.cpu() : x; };
  const PolicyTokens policy = tokens.With(logprobs, ToDevice(unscaled, at::kCPU));
  const std::array streams = {host(policy.logprobs),     host(policy.sampler_logprobs),
                              host(policy.old_logprobs), host(tokens.reference_logprobs),
                              host(policy.advantages),   policy.weights};
  std::vector<LossSample> samples;
  for (const auto& [sample, indexes] : members) {
    const auto pick = [&](int stream) { return Pick(streams[stream], indexes); };
    samples.push_back({pick(0), pick(1), pick(2), pick(3), pick(4), pick(5)});
  }
  std::vector<SampleLoss> answers;
  if (!samples.empty()) {
    HONE_ASSIGN_OR_RETURN(answers, function_->Compute(samples));
  }

  std::vector<float> loss(unscaled.size());
  std::vector<float> grad(unscaled.size());
  auto answer = answers.begin();
  for (const auto& [sample, indexes] : members) {
    const double share = SampleShare(counts_, spec_, sample);
    for (size_t i = 0; i < indexes.size(); ++i) {
      loss[indexes[i]] = static_cast<float>(share * answer->loss / std::ssize(indexes));
      grad[indexes[i]] = static_cast<float>(share * answer->gradient[i]);
    }
    for (const auto& [name, value] : answer->metrics) {
      sums_["loss/" + name] += value;
      ++sums_["samples/loss/" + name];
    }
    ++answer;
  }
  return PolicyTerms{ToDevice(loss, logprobs.device()), ToDevice(grad, logprobs.device())};
}

std::map<std::string, double> CustomTerms::Means(const std::map<std::string, double>& sums) {
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums) {
    if (name.starts_with("loss/")) means[name] = sum / sums.at("samples/" + name);
  }
  return means;
}

}  // namespace hone
