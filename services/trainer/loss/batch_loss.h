// One batch's loss: the sum of its components, and the metrics of all its parts.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/workers.pb.h"
#include "services/trainer/loss/custom_terms.h"
#include "services/trainer/loss/loss_tokens.h"

namespace hone {

// What is known of each trained token, by its name in the export: a tensor for each part.
using TokenValues = std::map<std::string, std::vector<Tensor>>;

// Its arguments must outlive it. Gradients are by the log-probs, and not yet over `divisor()`.
class BatchLoss {
 public:
  // `custom` is needed for that type. `values`, if given, is added to.
  BatchLoss(const v1::TokenForest& forest, const v1::LossSpec& spec, CustomLoss* custom,
            TokenValues* values);

  const BatchCounts& counts() const { return counts_; }
  int64_t divisor() const { return Divisor(counts_); }
  bool needs_whole_samples() const { return NeedsWholeSamples(counts_, spec_); }

  LossTokens Gather(std::span<const TokenPlace> places, at::Device device) const {
    return LossTokens::Gather(forest_, counts_, spec_, places, device);
  }

  // Of any tokens, and only for a loss that does not need whole samples.
  Tensor Gradient(const LossTokens& tokens, const Tensor& logprobs) const;
  // The gradient of a part of the batch, which also enters the metrics. Give it each token once.
  absl::StatusOr<Tensor> Settle(const LossTokens& tokens, const TokenScores& scores);

  // Of the parts that were settled here. It waits for the device.
  std::map<std::string, double> Sums() const;
  // From the sums of all the batch's parts.
  v1::TrainMetrics Metrics(std::map<std::string, double> sums) const;

 private:
  PolicyTerms BuiltIn(const LossTokens& tokens, const Tensor& logprobs) const;
  PolicyTerms WithOtherTerms(PolicyTerms rl, const LossTokens& tokens,
                             const Tensor& logprobs) const;
  void Tally(const LossTokens& tokens, const TokenScores& scores, const PolicyTerms& terms);
  void Record(const LossTokens& tokens, const TokenScores& scores, const PolicyTerms& terms) const;

  const v1::TokenForest& forest_;
  const v1::LossSpec& spec_;
  const BatchCounts counts_;
  CustomTerms custom_;
  TokenValues* values_;

  // The sums stay on the device until the batch ends, so that the host never waits for it.
  std::vector<std::string> sum_names_;
  Tensor sums_;
  int64_t tokens_ = 0;
};

}  // namespace hone
