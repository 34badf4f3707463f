#include "services/trainer/optim/directions.h"

#include <array>
#include <cmath>

namespace hone {
namespace {

// Each round maps a singular value s to a s + b s^3 + c s^5.
constexpr std::array<float, 3> kNewtonSchulzRounds[] = {{4.0848, -6.8946, 2.9270},
                                                        {3.9505, -6.3029, 2.6377},
                                                        {3.7418, -5.5913, 2.3037},
                                                        {2.8769, -3.1427, 1.2046},
                                                        {2.8366, -3.0525, 1.2012}};
constexpr double kMuonEpsilon = 1e-8;
constexpr double kAdamWUpdateSize = 0.2;
constexpr double kAdafactorEpsilon = 1e-30;
constexpr double kAdafactorDecay = -0.8;
constexpr int64_t kCpuCachedValues = 1 << 18;

// Row by row, since one long fp32 sum loses digits on a CPU.
Tensor Norm(const Tensor& x) { return at::linalg_vector_norm(at::linalg_vector_norm(x, 2, -1)); }

// Divides by the root of the outer product of the two means, over the mean of the rows'.
void DivideByFactors(const Tensor& grad, const Tensor& rows, const Tensor& columns, double scale,
                     double rate) {
  const int64_t most = grad.is_cpu() ? kCpuCachedValues : kPieceWeights;
  const int64_t band = std::max<int64_t>(most / grad.size(1), 1);
  const Tensor row_means = at::empty_like(rows);
  const Tensor column_sums = at::zeros_like(columns);
  for (int64_t row = 0; row < grad.size(0); row += band) {
    const Tensor squares = grad.slice(0, row, row + band).square();
    row_means.slice(0, row, row + band).copy_(squares.mean(1));
    column_sums.add_(squares.sum(0));
  }
  rows.lerp_(row_means.mul_(scale * scale).add_(kAdafactorEpsilon), rate);
  columns.lerp_(column_sums.mul_(scale * scale / grad.size(0)).add_(kAdafactorEpsilon), rate);

  const Tensor row_factors = (rows / rows.mean()).rsqrt_().mul_(scale).unsqueeze(1);
  const Tensor column_factors = columns.rsqrt();
  for (int64_t row = 0; row < grad.size(0); row += band) {
    grad.slice(0, row, row + band).mul_(row_factors.slice(0, row, row + band)).mul_(column_factors);
  }
}

}  // namespace

void Orthogonalize(const Tensor& momentum, const Backend& backend) {
  if (momentum.dim() > 2) {
    for (const Tensor& expert : momentum.unbind()) Orthogonalize(expert, backend);
    return;
  }
  const Tensor wide = momentum.size(0) > momentum.size(1) ? momentum.t() : momentum;
  Tensor x = at::empty(wide.sizes(), backend.options());
  x.copy_(wide.div_(Norm(momentum) + kMuonEpsilon));
  const Tensor gram = at::empty({x.size(0), x.size(0)}, x.options());
  for (const auto& [a, b, c] : kNewtonSchulzRounds) {
    backend.kernels->MatMul(x, x.t(), gram, {});
    const Tensor polynomial = gram * b;
    backend.kernels->MatMul(gram, gram, polynomial, {.scale = c, .accumulate = true});
    const Tensor next = x * a;
    backend.kernels->MatMul(polynomial, x, next, {.accumulate = true});
    x = next;
  }
  wide.copy_(x).mul_(kAdamWUpdateSize * std::sqrt(x.size(1)));
}

void AdafactorDirection(const Tensor& grad, std::span<const Tensor> squares,
                        const StepSettings& settings) {
  const double rate = std::pow(settings.step, kAdafactorDecay);
  if (grad.dim() == 2) {
    DivideByFactors(grad, squares[0], squares[1], settings.grad_scale, rate);
  } else if (grad.dim() > 2) {
    const Tensor own = grad.mul_(settings.grad_scale).square().add_(kAdafactorEpsilon);
    const Tensor rows = squares[0].view_as(own.select(-1, 0)).lerp_(own.mean(-1), rate);
    const Tensor columns = squares[1].view_as(own.select(-2, 0)).lerp_(own.mean(-2), rate);
    grad.mul_((rows / rows.mean(-1, /*keepdim=*/true)).rsqrt_().unsqueeze(-1))
        .mul_(columns.rsqrt().unsqueeze(-2));
  } else {
    squares[0].lerp_(grad.mul_(settings.grad_scale).square().add_(kAdafactorEpsilon), rate);
    grad.mul_(squares[0].rsqrt());
  }
  grad.div_(Norm(grad).div_(std::sqrt(grad.numel())).clamp_min_(1));
}

}  // namespace hone
