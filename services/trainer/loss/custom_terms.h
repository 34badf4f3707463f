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

  // Each of the function's metrics, over the samples so far that gave it.
  std::map<std::string, double> Means() const;

 private:
  struct Total {
    double sum = 0;
    int64_t samples = 0;
  };

  const v1::TokenForest& forest_;
  const BatchCounts& counts_;
  const v1::LossSpec& spec_;
  CustomLoss* function_;
  std::map<std::string, Total> metrics_;
};

}  // namespace hone
