// CudaKernels' optimizer step.
#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/cuda/device/adamw.h"
#include "common/kernels/reference/moment_codes.h"

namespace hone {
namespace {

using gpu::Data;

// The kernels take eight values at a time, and write `value` in bf16.
bool IsWholeVectors(const AdamWState& state) {
  return state.value.scalar_type() == at::kBFloat16 && state.master.numel() % 8 == 0 &&
         std::ranges::all_of(std::array{state.master, state.grad, state.first_moment,
                                        state.second_moment, state.value},
                             [](const Tensor& buffer) { return buffer.storage_offset() % 8 == 0; });
}

}  // namespace

double CudaKernels::SumOfSquares(std::span<const Tensor> buffers) const {
  const Tensor total = at::zeros({}, buffers.front().options().dtype(at::kDouble));
  for (const Tensor& buffer : buffers) {
    TORCH_CHECK(buffer.numel() % 8 == 0);
    gpu::Enqueue(gpu::AddSquares{buffer.numel(), Data<float>(buffer), Data<double>(total)});
  }
  return total.item<double>();
}

void CudaKernels::AdamW(const AdamWState& state, const AdamWStep& step) const {
  if (!IsWholeVectors(state)) return AtenKernels::AdamW(state, step);
  gpu::Enqueue(gpu::AdamWUpdate{.size = state.master.numel(),
                                .master = Data<float>(state.master),
                                .grad = Data<float>(state.grad),
                                .first_moment = Data<float>(state.first_moment),
                                .second_moment = Data<float>(state.second_moment),
                                .value = Data(state.value),
                                .factors = FactorsOf(step)});
}

void CudaKernels::AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                            const AdamWStep& step) const {
  if (!options_.unproven || !IsWholeVectors(state)) {
    return AtenKernels::AdamW8Bit(state, scales, step);
  }
  gpu::Enqueue(gpu::AdamW8BitUpdate{
      .size = state.master.numel(),
      .master = Data<float>(state.master),
      .grad = Data<float>(state.grad),
      .first_moment = {Data<uint8_t>(state.first_moment), Data<float>(scales.first_absmax)},
      .second_moment = {Data<uint8_t>(state.second_moment), Data<float>(scales.second_absmax)},
      .value = Data(state.value),
      .tables = Data<float>(scales.tables),
      .factors = FactorsOf(step)});
}

}  // namespace hone
