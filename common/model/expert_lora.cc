#include "common/model/expert_lora.h"

namespace hone {
namespace {

Tensor Own(const Tensor& all, const ExpertRoute& route) {
  return all.narrow(0, route.first_expert(), route.groups().counts().size(0));
}

}  // namespace

ExpertLora::ExpertLora(const Kernels& kernels, Weight a, Weight b, int64_t rank, float scale,
                       bool hollow)
    : kernels_(&kernels), a_(std::move(a)), b_(std::move(b)), rank_(rank), scale_(scale) {
  if (!hollow) arranged_b_ = at::empty(ByExpert(b_.value, rank).sizes(), b_.value.options());
}

void ExpertLora::Refresh() const {
  if (arranged_b_.defined()) arranged_b_.copy_(ByExpert(b_.value, rank_));
}

bool ExpertLora::waits() const {
  return kernels_->GroupMatrices(arranged_b_, {.adapter = true})->waits();
}

std::array<std::unique_ptr<GroupedMatrix>, 2> ExpertLora::Local(const ExpertRoute& route,
                                                                bool grouped) const {
  const GroupedUse use = {.grouped = grouped, .adapter = true};
  const Tensor b = arranged_b_.defined() ? arranged_b_ : ByExpert(b_.value, rank_);
  return {kernels_->GroupMatrices(Own(a_.value.unflatten(0, {-1, rank_}), route), use),
          kernels_->GroupMatrices(Own(b, route).contiguous(), use)};
}

void ExpertLora::Forward(const Tensor& x, const ExpertRoute& route, bool grouped,
                         const Tensor& y) const {
  const auto [a, b] = Local(route, grouped);
  const Tensor low_rank = a->Times(x, route.groups(), /*transposed=*/false);
  y.add_(b->Times(low_rank, route.groups(), /*transposed=*/false), scale_);
}

void ExpertLora::Backward(const Tensor& grad, const Tensor& x, const ExpertRoute& route,
                          bool grouped, const Tensor& grad_x) const {
  const auto [a, b] = Local(route, grouped);
  const RowGroups& groups = route.groups();
  const Tensor grad_low_rank = b->Times(grad, groups, /*transposed=*/true).mul_(scale_);
  grad_x.add_(a->Times(grad_low_rank, groups, /*transposed=*/true));
  a->AddGradient(grad_low_rank, x, groups, Own(a_.grad.unflatten(0, {-1, rank_}), route));
  const Tensor grad_b = Own(ByExpert(b_.grad, rank_), route);
  const Tensor arranged = at::zeros(grad_b.sizes(), grad_b.options());
  b->AddGradient(grad, a->Times(x, groups, /*transposed=*/false), groups, arranged);
  grad_b.add_(arranged, scale_);
}

}  // namespace hone
