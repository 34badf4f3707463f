// CudaKernels' decode step of Gated DeltaNet.
#include "common/kernels/cuda/device/delta_step.h"

#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"

namespace hone {

Tensor CudaKernels::DeltaStep(const Tensor& input, const DeltaLayout& layout,
                              const RecurrentState& state, const StateSlots& slots) const {
  if (!options_.unproven || layout.key_dim != gpu::kDeltaDim ||
      layout.value_dim != gpu::kDeltaDim || layout.history() != gpu::kDeltaHistory) {
    return AtenKernels::DeltaStep(input, layout, state, slots);
  }
  using gpu::Data;
  const Tensor decay_log = layout.decay_log.value.to(at::kFloat);
  const Tensor step_bias = layout.step_bias.value.to(at::kFloat);
  Tensor out = input.new_empty({input.size(0), layout.value_heads, layout.value_dim});
  gpu::Enqueue(gpu::DeltaStepPass{
      gpu::Size(input), static_cast<int>(layout.key_heads), static_cast<int>(layout.value_heads),
      gpu::RowsOf(input), Data(layout.convolution.value), Data<float>(decay_log),
      Data<float>(step_bias), Data<int64_t>(slots.from), Data<int64_t>(slots.to),
      Data<float>(state.matrices), Data(state.history), Data(out)});
  return out;
}

}  // namespace hone
