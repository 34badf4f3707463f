#include "common/model/linear.h"

namespace hone {
namespace {

constexpr ProductMode kAdd = {.accumulate = true};

Tensor RowsOf(const Tensor& x, const AdapterRows& range) {
  return x.size(0) == range.end - range.begin ? x : x.slice(0, range.begin, range.end);
}

Tensor Columns(const Tensor& x, int64_t first, int64_t count) {
  return x.size(1) == count ? x : x.narrow(1, first, count);
}

Tensor ApplyAdapter(const AdapterSite& site, const Tensor& x, const Tensor& y) {
  const auto modules = static_cast<int64_t>(site.modules.size());
  Tensor low_rank = at::empty({x.size(0), modules * site.rank}, x.options());
  site.a.matrix->Apply(x, low_rank, {.scale = site.scale});
  for (int64_t i = 0; i < modules; ++i) {
    const AdapterSite::Module& module = site.modules[i];
    module.b.matrix->Apply(Columns(low_rank, i * site.rank, site.rank),
                           Columns(y, module.first_output, module.outputs), kAdd);
  }
  return low_rank;
}

// Returns the gradient of A * x.
Tensor AdapterBackward(const Kernels& kernels, const AdapterSite& site, const Tensor& grad,
                       const Tensor& x, const Tensor& low_rank) {
  Tensor grad_low_rank = at::empty_like(low_rank);
  for (int64_t i = 0; i < static_cast<int64_t>(site.modules.size()); ++i) {
    const AdapterSite::Module& module = site.modules[i];
    const Tensor grad_output = Columns(grad, module.first_output, module.outputs);
    module.b.matrix->ApplyTransposed(grad_output, Columns(grad_low_rank, i * site.rank, site.rank),
                                     {.scale = site.scale});
    if (!module.b.grad.defined()) continue;
    kernels.MatMul(grad_output.t(), Columns(low_rank, i * site.rank, site.rank), module.b.grad,
                   kAdd);
  }
  if (site.a.grad.defined()) kernels.MatMul(grad_low_rank.t(), x, site.a.grad, kAdd);
  return grad_low_rank;
}

}  // namespace

Linear::Linear(const WeightLoader& loader, int64_t layer, Site site, Weight weight, Weight bias)
    : kernels_(loader.backend.kernels),
      layer_(layer),
      site_(site),
      outputs_(weight.value.size(0)),
      base_(loader.Project(std::move(weight))),
      bias_(std::move(bias)) {}

Tensor Linear::Forward(const Tensor& x, std::span<const AdapterRows> adapters, Saved& saved) const {
  Tensor y = at::empty({x.size(0), outputs_}, x.options());
  if (bias_.value.defined()) y.copy_(bias_.value);
  base_.matrix->Apply(x, y, {.accumulate = bias_.value.defined()});
  saved = {x, std::vector<Tensor>(adapters.size())};
  for (size_t i = 0; i < adapters.size(); ++i) {
    const AdapterSite& site = adapters[i].adapter->site(layer_, site_);
    if (site.modules.empty()) continue;
    saved.low_rank[i] = ApplyAdapter(site, RowsOf(x, adapters[i]), RowsOf(y, adapters[i]));
  }
  return y;
}

Tensor Linear::Backward(const Tensor& grad, std::span<const AdapterRows> adapters,
                        const Saved& saved, bool need_input) const {
  if (base_.grad.defined()) kernels_->MatMul(grad.t(), saved.input, base_.grad, kAdd);
  if (bias_.grad.defined()) bias_.grad.add_(grad.sum(0, /*keepdim=*/false, at::kFloat));
  Tensor grad_input;
  if (need_input) {
    grad_input = at::empty_like(saved.input);
    base_.matrix->ApplyTransposed(grad, grad_input, {});
  }
  for (size_t i = 0; i < adapters.size(); ++i) {
    const AdapterRows& range = adapters[i];
    const AdapterSite& site = range.adapter->site(layer_, site_);
    if (site.modules.empty()) continue;
    const Tensor grad_low_rank = AdapterBackward(*kernels_, site, RowsOf(grad, range),
                                                 RowsOf(saved.input, range), saved.low_rank[i]);
    if (need_input) site.a.matrix->ApplyTransposed(grad_low_rank, RowsOf(grad_input, range), kAdd);
  }
  return grad_input;
}

}  // namespace hone
