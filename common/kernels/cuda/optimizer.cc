// CudaKernels' optimizer step.
#include <cmath>

#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/cuda/device/adamw.h"

namespace hone {

using gpu::Data;

double CudaKernels::SumOfSquares(std::span<const Tensor> buffers) const {
  const Tensor total = at::zeros({}, buffers.front().options().dtype(at::kDouble));
  for (const Tensor& buffer : buffers) {
    TORCH_CHECK(buffer.numel() % 8 == 0);
    gpu::Enqueue(gpu::AddSquares{buffer.numel(), Data<float>(buffer), Data<double>(total)});
  }
  return total.item<double>();
}

void CudaKernels::AdamW(const AdamWState& state, const AdamWStep& step) const {
  TORCH_CHECK(state.master.numel() % 8 == 0);
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step.step); };
  gpu::Enqueue(gpu::AdamWUpdate{
      .size = state.master.numel(),
      .master = Data<float>(state.master),
      .grad = Data<float>(state.grad),
      .first_moment = Data<float>(state.first_moment),
      .second_moment = Data<float>(state.second_moment),
      .value = Data(state.value),
      .grad_scale = static_cast<float>(step.grad_scale),
      .decay = static_cast<float>(step.lr * step.weight_decay),
      .first_rate = static_cast<float>(1 - step.beta1),
      .second_rate = static_cast<float>(1 - step.beta2),
      .step_size = static_cast<float>(step.lr / correction(step.beta1)),
      .second_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2))),
      .epsilon = static_cast<float>(step.epsilon)});
}

}  // namespace hone
