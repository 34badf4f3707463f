#include "common/model/expert_exchange.h"

namespace hone {

Tensor Inverse(const Tensor& order) {
  return at::empty_like(order).scatter_(0, order, at::arange(order.size(0), order.options()));
}

Tensor CountChoices(const Tensor& chosen, int64_t experts) {
  const Tensor ids = chosen.flatten();
  return ids.new_zeros({experts}).scatter_add_(0, ids, at::ones_like(ids));
}

LocalRoute::LocalRoute(const Tensor& chosen, int64_t experts)
    : choices_(chosen.size(1)),
      order_(chosen.flatten().argsort(/*stable=*/true, /*dim=*/0)),
      places_(Inverse(order_)),
      groups_(CountChoices(chosen, experts)) {}

Tensor LocalRoute::Dispatch(const Tensor& tokens) const {
  return tokens.index_select(0, order_.div(choices_, "floor"));
}

// Adding into each token's row would take atomics, whose order varies.
Tensor LocalRoute::Combine(const Tensor& rows) const {
  return rows.index_select(0, places_).unflatten(0, {-1, choices_}).sum(1);
}

Tensor LocalRoute::SendWeights(const Tensor& weights) const {
  return weights.take(order_).unsqueeze(1);
}

Tensor LocalRoute::ReturnWeights(const Tensor& rows) const {
  return rows.take(places_).view({-1, choices_});
}

}  // namespace hone
