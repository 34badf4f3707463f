// Hands a batch's samples to the user's loss function, and its answers back to their tokens.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "services/trainer/loss/loss_tokens.h"

namespace hone {

class CustomLoss;

// Its arguments must outlive it.
class CustomTerms {
 public:
  CustomTerms(const v1::TokenForest& forest, const BatchCounts& counts, const v1::LossSpec& spec,
              CustomLoss* function)
      : forest_(forest), counts_(counts), spec_(spec), function_(function) {}

  // `tokens` must hold whole samples. Each token gets an even part of its sample's loss.
  absl::StatusOr<PolicyTerms> Compute(const LossTokens& tokens, const Tensor& logprobs);

  // Of the function's metrics so far, and of the samples that gave each.
  const std::map<std::string, double>& sums() const { return sums_; }
  // Each metric, from such sums among others.
  static std::map<std::string, double> Means(const std::map<std::string, double>& sums);

 private:
  const v1::TokenForest& forest_;
  const BatchCounts& counts_;
  const v1::LossSpec& spec_;
  CustomLoss* function_;
  std::map<std::string, double> sums_;
};

}  // namespace hone
