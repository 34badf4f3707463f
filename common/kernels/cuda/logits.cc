// CudaKernels' passes over rows of logits.
#include "common/kernels/cuda/device/logits.h"

#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"

namespace hone {

using gpu::Data;
using gpu::Size;

TokenScores CudaKernels::ScoreTokens(const Tensor& logits, const Tensor& targets, float temperature,
                                     std::optional<at::ScalarType> slope_type) const {
  TORCH_CHECK(logits.is_contiguous() && slope_type.value_or(at::kBFloat16) == at::kBFloat16);
  const auto per_token = [&] { return at::empty({logits.size(0)}, logits.options()); };
  TokenScores out = {per_token(), per_token()};
  if (slope_type) {
    out.slope = at::empty_like(logits, at::kBFloat16);
    out.slope_scale = per_token();
  }
  gpu::Enqueue(gpu::ScoreTargets{Size(logits), Size(logits, 1), Data<float>(logits),
                                 Data<int64_t>(targets), temperature, Data<float>(out.logprobs),
                                 Data<float>(out.entropy), Data(out.slope),
                                 Data<float>(out.slope_scale)});
  return out;
}

SampledTokens CudaKernels::Sample(const Tensor& logits, const Tensor& temperatures,
                                  const Tensor& uniforms) const {
  TORCH_CHECK(logits.is_contiguous());
  SampledTokens out = {at::empty({logits.size(0)}, logits.options().dtype(at::kLong)),
                       at::empty({logits.size(0)}, logits.options())};
  gpu::Enqueue(gpu::SampleTokens{Size(logits), Size(logits, 1), Data<float>(logits),
                                 Data<float>(temperatures), Data<float>(uniforms),
                                 Data<int64_t>(out.ids), Data<float>(out.logprobs)});
  return out;
}

}  // namespace hone
