#include "common/model/dora.h"

namespace hone {
namespace {

constexpr int64_t kRowsAtOnce = 1024;

Tensor Of(const Dora::Module& module, const Tensor& all) {
  return all.narrow(-1, module.first_output, module.b.size(0));
}

Tensor RowSquares(const Matrix& matrix, int64_t count, at::Device device) {
  std::vector<Tensor> squares;
  for (const Tensor& rows :
       at::arange(count, at::device(device).dtype(at::kLong)).split(kRowsAtOnce)) {
    squares.push_back(matrix.Rows(rows).to(at::kFloat).square().sum(1));
  }
  return at::cat(squares);
}

}  // namespace

Dora::Dora(Tensor a, std::vector<Module> modules, float scale, int64_t outputs)
    : a_(std::move(a)),
      modules_(std::move(modules)),
      scale_(scale),
      lengths_(at::ones({outputs}, a_.options().dtype(at::kFloat))),
      gain_(at::ones_like(lengths_)) {}

// |W + sBA|^2 = |W|^2 + s B . (2 W A^T + s B A A^T) for each row, which never forms BA.
void Dora::Refresh() const {
  if (!base_squares_.defined()) base_squares_ = RowSquares(*base_, gain_.size(0), gain_.device());
  const Tensor crossed = at::empty({a_.size(0), gain_.size(0)}, gain_.options());
  base_->Apply(a_, crossed, {});
  int64_t first_rank = 0;
  for (const Module& module : modules_) {
    const int64_t rank = module.b.size(1);
    const Tensor a = a_.narrow(0, first_rank, rank).to(at::kFloat);
    const Tensor b = module.b.to(at::kFloat);
    const Tensor inner =
        at::addmm(Of(module, crossed.narrow(0, first_rank, rank)).t(), b, a.mm(a.t()), 2, scale_);
    // A row of zeros would give 0 / 0.
    Of(module, lengths_)
        .copy_((Of(module, base_squares_) + scale_ * (b * inner).sum(1)).clamp_min(1e-24).sqrt());
    Of(module, gain_).copy_(module.magnitude.value / Of(module, lengths_));
    first_rank += rank;
  }
}

void Dora::ResetMagnitudes() const {
  for (const Module& module : modules_) module.magnitude.value.copy_(Of(module, lengths_));
}

Tensor Dora::Scale(const Tensor& unscaled) const {
  Tensor scaled = at::empty(unscaled.sizes(), unscaled.options());
  return at::mul_out(scaled, unscaled, gain_);
}

Tensor Dora::Backward(const Tensor& grad, const Tensor& unscaled) const {
  if (modules_.front().magnitude.grad.defined()) {
    const Tensor sums = (grad * unscaled).sum(0, /*keepdim=*/false, at::kFloat) / lengths_;
    for (const Module& module : modules_) module.magnitude.grad.add_(Of(module, sums));
  }
  return Scale(grad);
}

}  // namespace hone
