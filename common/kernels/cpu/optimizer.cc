// CpuKernels' optimizer step.
#include "common/kernels/cpu/adamw_8bit.h"
#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/reference/moment_codes.h"

namespace hone {

// The reference's sums, on all threads.
double CpuKernels::SumOfSquares(std::span<const Tensor> buffers) const {
  std::vector<Tensor> pieces;
  for (const Tensor& buffer : buffers) {
    std::ranges::move(buffer.split(kValuesPerNorm), std::back_inserter(pieces));
  }
  const Tensor norms = at::empty({std::ssize(pieces)}, at::kDouble);
  double* norm = norms.data_ptr<double>();
  at::parallel_for(0, std::ssize(pieces), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      norm[i] = at::linalg_vector_norm(pieces[i]).item<double>();
  });
  return norms.square().sum().item<double>();
}

// On one thread: the optimizer gives each thread tiles of its own.
void CpuKernels::AdamW8Bit(const AdamWState& state, const MomentScales& scales,
                           const AdamWStep& step) const {
  if (state.master.numel() % kMomentBlock != 0) {
    return ReferenceKernels::AdamW8Bit(state, scales, step);
  }
  static const cpu::MomentCode first_code(MomentLevels(/*is_signed=*/true));
  static const cpu::MomentCode second_code(MomentLevels(/*is_signed=*/false));
  const AdamWFactors factors = FactorsOf(step);
  float* weights = cpu::Row(state.master);
  float* grad = cpu::Row(state.grad);
  float* first_absmax = cpu::Row(scales.first_absmax);
  float* second_absmax = cpu::Row(scales.second_absmax);
  auto* first = state.first_moment.data_ptr<uint8_t>();
  auto* second = state.second_moment.data_ptr<uint8_t>();
  for (int64_t block = 0; block < scales.first_absmax.numel(); ++block) {
    const int64_t at = block * kMomentBlock;
    cpu::AdamWBlock(factors, weights + at, grad + at, {first_code, first + at, first_absmax[block]},
                    {second_code, second + at, second_absmax[block]});
  }
  state.value.copy_(state.master);
}

}  // namespace hone
