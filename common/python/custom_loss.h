// `loss.type: custom`: the user's Python function, in a process of its own.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

class PythonPool;

// One sample's tokens. All have one length, but for those that may be empty.
struct LossSample {
  std::vector<float> trainer_logprobs;
  std::vector<float> inference_logprobs;
  std::vector<float> old_logprobs;
  std::vector<float> ref_logprobs;  // empty if there are none
  std::vector<float> advantages;
  std::vector<float> loss_weights;  // the function applies them; empty stands for ones
};

// Finite throughout.
struct SampleLoss {
  double loss = 0;                                      // the sum over the tokens
  std::vector<float> gradient;                          // of `loss`, by each of `trainer_logprobs`
  std::vector<std::pair<std::string, double>> metrics;  // sorted by name
};

class CustomLoss {
 public:
  // Imports `loss.import_path`. Any thread may call it.
  static absl::StatusOr<std::unique_ptr<CustomLoss>> Start(const v1::RunSpec& spec);
  ~CustomLoss();

  // A loss for each sample. It blocks, for five minutes at most. An error holds the traceback.
  absl::StatusOr<std::vector<SampleLoss>> Compute(std::span<const LossSample> samples);

 private:
  CustomLoss(std::unique_ptr<PythonPool> pool, std::string kwargs);

  std::unique_ptr<PythonPool> pool_;
  std::string kwargs_;
};

}  // namespace hone
