// CpuKernels' decode step of Gated DeltaNet.
#include <cmath>

#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/cpu/delta_token.h"
#include "common/kernels/cpu/rows.h"
#include "common/kernels/reference/delta_inputs.h"

namespace hone {
namespace {

using cpu::Row;

// One sequence's convolution.
struct Convolution {
  const DeltaLayout& layout;
  const float* input;
  const float* from;
  float* to;

  // Of those channels, whose history it moves on by a token.
  void Run(int64_t first, int64_t count, float* out) const {
    const int64_t history = layout.history();
    const int64_t channels = layout.channels();
    const float* taps = Row(layout.convolution.value, first);
    for (int64_t i = 0; i < count; ++i)
      out[i] = taps[i * (history + 1) + history] * input[first + i];
    for (int64_t tap = 0; tap < history; ++tap) {
      const float* earlier = from + tap * channels + first;
      for (int64_t i = 0; i < count; ++i) out[i] += taps[i * (history + 1) + tap] * earlier[i];
      std::copy_n(tap + 1 < history ? earlier + channels : input + first, count,
                  to + tap * channels + first);
    }
    cpu::SiluRow(count, out);
  }
};

void ToLength(float length, int64_t n, float* x) {
  cpu::Scale(x, length / std::sqrt(cpu::Dot(x, x, n) + kDeltaEpsilon), n, x);
}

}  // namespace

// A task is a key head of one sequence, with all the value heads that read it.
Tensor CpuKernels::DeltaStep(const Tensor& input, const DeltaLayout& layout,
                             const RecurrentState& state, const StateSlots& slots) const {
  const int64_t dk = layout.key_dim;
  const int64_t dv = layout.value_dim;
  const int64_t sharing = layout.value_heads / layout.key_heads;
  const DeltaGates gates = GatesOf(input, layout);
  const auto from = slots.from.accessor<int64_t, 1>();
  const auto to = slots.to.accessor<int64_t, 1>();
  Tensor out = input.new_empty({input.size(0), layout.value_heads, dv});
  at::parallel_for(0, input.size(0) * layout.key_heads, 1, [&](int64_t begin, int64_t end) {
    std::vector<float> q(dk);
    std::vector<float> k(dk);
    std::vector<float> v(dv);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / layout.key_heads;
      const int64_t key_head = task % layout.key_heads;
      const Convolution convolution = {layout, Row(input, row), Row(state.history, from[row]),
                                       Row(state.history, to[row])};
      convolution.Run(key_head * dk, dk, q.data());
      convolution.Run((layout.key_heads + key_head) * dk, dk, k.data());
      ToLength(1 / std::sqrt(static_cast<float>(dk)), dk, q.data());
      ToLength(1, dk, k.data());
      for (int64_t head = key_head * sharing; head < (key_head + 1) * sharing; ++head) {
        convolution.Run(2 * layout.key_heads * dk + head * dv, dv, v.data());
        cpu::AdvanceDeltaHead(
            {dk, dv, q.data(), k.data(), v.data(), std::exp(Row(gates.log_decay, row)[head]),
             Row(gates.beta, row)[head]},
            Row(state.matrices, from[row]) + head * dk * dv,
            Row(state.matrices, to[row]) + head * dk * dv, Row(out, row) + head * dv);
      }
    }
  });
  return out;
}

}  // namespace hone
