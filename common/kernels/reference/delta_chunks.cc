#include "common/kernels/reference/delta_chunks.h"

#include <ranges>

#include "common/kernels/reference/delta_inputs.h"

namespace hone {
namespace {

// A CPU's wave stays in its cache, and a GPU's fills it.
constexpr int32_t kCpuWave = 2;
constexpr int32_t kGpuWave = 64;

// The floor keeps slow denormals out of the products. The ceiling is for what is masked later.
Tensor Decay(const Tensor& log) { return log.clamp(-40, 0).exp_(); }

Tensor WithZeroRow(const Tensor& x) { return at::cat({x, at::zeros_like(x.narrow(0, 0, 1))}); }

DeltaGates WithZeroRow(const DeltaGates& gates) {
  return {WithZeroRow(gates.beta), WithZeroRow(gates.log_decay)};
}

// sum += scale * a * b, of [chunks, heads, m, n].
Tensor AddProduct(const Tensor& sum, const Tensor& a, const Tensor& b, double scale = 1) {
  sum.view({-1, sum.size(2), sum.size(3)}).baddbmm_(a.flatten(0, 1), b.flatten(0, 1), 1, scale);
  return sum;
}

Tensor RowDots(const Tensor& a, const Tensor& b) { return (a * b).sum(-1, /*keepdim=*/true); }

}  // namespace

// One wave. Its tensors are [chunks, heads, tokens, ...], and the padding neither writes nor
// decays.
//
// With S the state that a chunk starts from, its tokens write U = T * beta * (V - early * K * S),
// where T undoes what each has already written for the later ones.
class DeltaChunks::Solved {
 public:
  struct Gradients {
    Tensor window;
    Tensor state;
    DeltaGates gates;  // by row
  };

  Solved(const Wave& wave, const Tensor& channels, const DeltaGates& gates, const Tensor& states,
         const DeltaLayout& layout)
      : wave_(wave),
        heads_(channels.index_select(0, wave.windows).unflatten(0, {wave.sources.size(0), -1}),
               layout),
        state_(states.index_select(0, wave.sources)),
        beta_(Take(gates.beta.unsqueeze(-1))) {
    const Tensor total = Take(gates.log_decay.unsqueeze(-1)).cumsum(2);
    early_ = Decay(total);
    late_ = Decay(total.slice(2, -1) - total);
    between_ = Decay(total - total.mT()).tril_();
    overlaps_ = heads_.k.matmul(heads_.k.mT()).mul_(between_).tril_(-1);
    reads_ = heads_.q.matmul(heads_.k.mT()).mul_(between_);
    undo_ = at::linalg_solve_triangular(overlaps_ * beta_, at::eye(total.size(2), total.options()),
                                        /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
    early_k_ = heads_.k * early_;
    errors_ = AddProduct(heads_.v.clone(at::MemoryFormat::Contiguous), early_k_, state_, -1);
    writes_ = (undo_ * beta_.mT()).matmul(errors_);
  }

  // From [rows, heads, width], and back to the wave's rows of that.
  Tensor Take(const Tensor& x) const {
    return x.index_select(0, wave_.rows)
        .unflatten(0, {wave_.sources.size(0), -1})
        .transpose(1, 2)
        .to(at::kFloat)
        .contiguous();
  }
  static Tensor ByRow(const Tensor& x) { return x.transpose(1, 2).flatten(0, 1); }

  Tensor Output() const {
    return AddProduct(heads_.q.matmul(state_).mul_(early_), reads_, writes_);
  }

  void WriteState(Tensor next) const {
    at::mul_out(next, state_, early_.slice(2, -1));
    AddProduct(next, (heads_.k * late_).mT(), writes_);
  }

  Gradients Backward(const Tensor& grad_out, const Tensor& grad_next) const {
    const Tensor& q = heads_.q;
    const Tensor& k = heads_.k;
    const Tensor kept = early_.slice(2, -1);
    const Tensor grad_scaled =
        undo_.mT().matmul(AddProduct(k.matmul(grad_next).mul_(late_), reads_.mT(), grad_out));
    const Tensor grad_v = grad_scaled * beta_;
    const Tensor grad_state = AddProduct(grad_next * kept, (q * early_).mT(), grad_out);
    AddProduct(grad_state, early_k_.mT(), grad_v, -1);

    const Tensor grad_reads = grad_out.matmul(writes_.mT());
    const Tensor grad_mix = grad_scaled.matmul(writes_.mT()).neg_();
    const Tensor by_overlap = grad_mix * overlaps_;
    const Tensor grad_beta =
        RowDots(grad_scaled, errors_).add_(by_overlap.sum(-1, /*keepdim=*/true));

    // The parts that come through the states are each in proportion to one decay.
    const Tensor grad_q = grad_out.matmul(state_.mT()).mul_(early_);
    const Tensor grad_k = grad_v.matmul(state_.mT()).mul_(-early_);
    const Tensor grad_k_late = writes_.matmul(grad_next.mT()).mul_(late_);
    const Tensor by_late = RowDots(grad_k_late, k);
    const Tensor by_pair = at::addcmul(grad_reads * reads_, by_overlap, beta_);
    const Tensor grad_total = (by_pair - by_pair.mT()).sum(-1, /*keepdim=*/true);
    grad_total.add_(RowDots(grad_q, q)).add_(RowDots(grad_k, k)).sub_(by_late);
    grad_total.slice(2, -1)
        .add_(by_late.sum(2, /*keepdim=*/true))
        .addcmul_(kept, (grad_next * state_).sum({2, 3}, /*keepdim=*/true));

    grad_reads.mul_(between_);
    grad_mix.mul_(between_).mul_(beta_).tril_(-1);
    AddProduct(grad_q, grad_reads, k);
    AddProduct(AddProduct(grad_k.add_(grad_k_late), grad_reads.mT(), q), grad_mix + grad_mix.mT(),
               k);
    return {
        heads_.Backward(grad_q, grad_k, grad_v).flatten(0, 1),
        grad_state,
        {ByRow(grad_beta).squeeze(-1), ByRow(grad_total.flip(2).cumsum(2).flip(2)).squeeze(-1)}};
  }

 private:
  const Wave& wave_;
  DeltaHeads heads_;
  Tensor state_;
  Tensor beta_;
  // The decay from the chunk's start to each token, from each to its end, and between two.
  Tensor early_;
  Tensor late_;
  Tensor between_;
  Tensor overlaps_;  // of each key with the earlier ones, decayed
  Tensor reads_;     // of each query with the keys so far, decayed
  Tensor undo_;
  Tensor early_k_;
  Tensor errors_;
  Tensor writes_;
};

DeltaChunks::DeltaChunks(std::span<const PackedSegment> segments, const DeltaLayout& layout,
                         bool resumes, at::Device device) {
  const bool gpu = !device.is_cpu();
  const DeltaShape shape = {DeltaChunkTokens(gpu), static_cast<int32_t>(layout.history()),
                            gpu ? kGpuWave : kCpuWave, resumes};
  const DeltaPlan plan(segments, shape);
  starts_ = plan.starts;
  states_ = starts_ + std::ssize(plan.sources);
  last_states_ = ToDevice(plan.last_states, device);
  last_rows_ = ToDevice(plan.last_rows, device);
  const Tensor windows = ToDevice(plan.windows, device).view({-1, shape.history + shape.chunk});
  const Tensor rows = windows.slice(1, shape.history).contiguous();
  const Tensor sources = ToDevice(plan.sources, device);
  int64_t begin = 0;
  for (const int64_t end : plan.wave_ends) {
    const auto own = [&](const Tensor& x) { return x.slice(0, begin, end).flatten(); };
    waves_.push_back({starts_ + begin, own(windows), own(rows), own(sources)});
    begin = end;
  }
}

DeltaChunks::Result DeltaChunks::Forward(const Tensor& input, const DeltaLayout& layout,
                                         const RecurrentState& state,
                                         const StateSlots& slots) const {
  const int64_t tokens = input.size(0);
  const Tensor states =
      input.new_empty({states_, layout.value_heads, layout.key_dim, layout.value_dim}, at::kFloat);
  Tensor channels = WithZeroRow(input.slice(1, 0, layout.channels()));
  if (slots.from.defined()) {
    channels = at::cat({channels, state.history.index_select(0, slots.from).flatten(0, 1)});
    states.narrow(0, 0, starts_).copy_(state.matrices.index_select(0, slots.from));
  } else {
    states[0].zero_();
  }
  const DeltaGates gates = WithZeroRow(GatesOf(input, layout));
  const Tensor out = input.new_empty({tokens + 1, layout.value_heads, layout.value_dim});
  for (const Wave& wave : waves_) {
    const Solved solved(wave, channels, gates, states, layout);
    out.index_copy_(0, wave.rows, Solved::ByRow(solved.Output()).to(out.scalar_type()));
    solved.WriteState(states.narrow(0, wave.first_state, wave.sources.size(0)));
  }
  if (slots.to.defined()) {
    state.matrices.index_copy_(0, slots.to, states.index_select(0, last_states_));
    state.history.index_copy_(0, slots.to,
                              channels.index_select(0, last_rows_)
                                  .view({slots.to.size(0), layout.history(), layout.channels()}));
  }
  return {out.narrow(0, 0, tokens), states};
}

void DeltaChunks::Backward(const Tensor& grad, const Tensor& input, const Tensor& states,
                           const DeltaLayout& layout, const Tensor& grad_input) const {
  const Tensor channels = WithZeroRow(input.slice(1, 0, layout.channels()));
  const DeltaGates gates = WithZeroRow(GatesOf(input, layout));
  const Tensor grad_out = WithZeroRow(grad);
  const Tensor grad_states = at::zeros_like(states);
  const Tensor grad_channels = at::zeros_like(channels, at::kFloat);
  const DeltaGates grad_gates = {at::empty_like(gates.beta), at::empty_like(gates.beta)};
  for (const Wave& wave : std::views::reverse(waves_)) {
    const Solved solved(wave, channels, gates, states, layout);
    const Solved::Gradients own = solved.Backward(
        solved.Take(grad_out), grad_states.narrow(0, wave.first_state, wave.sources.size(0)));
    grad_states.index_add_(0, wave.sources, own.state);
    grad_channels.index_add_(0, wave.windows, own.window);
    grad_gates.beta.index_copy_(0, wave.rows, own.gates.beta);
    grad_gates.log_decay.index_copy_(0, wave.rows, own.gates.log_decay);
  }
  const auto real = [](const Tensor& x) { return x.slice(0, 0, -1); };
  grad_input.slice(1, 0, layout.channels()).copy_(real(grad_channels));
  grad_input.slice(1, -2 * layout.value_heads)
      .copy_(GatesBackward({real(grad_gates.beta), real(grad_gates.log_decay)}, input, layout));
}

}  // namespace hone
