#include "common/model/router.h"

#include <limits>

#include "common/model/expert_exchange.h"

namespace hone {
namespace {

Tensor SumOfEach(const Tensor& x) { return x.sum(1, /*keepdim=*/true); }

constexpr double kLeastSum = 1e-20;

}  // namespace

Router::Router(const BlockParts& parts, const ExpertsConfig& config)
    : kernels_(*parts.loader.backend.kernels),
      config_(config),
      index_(parts.config.ExpertLayers(parts.layer)),
      weight_(parts.loose[kRouter]),
      bias_(parts.loose[kRouterBias].value) {}

Tensor Router::Scores(const Tensor& x) const {
  const Tensor logits = x.new_empty({x.size(0), config_.count}, at::kFloat);
  kernels_.MatMul(x, weight_.value.t(), logits, {});
  return config_.sigmoid ? logits.sigmoid_() : logits.softmax(1);
}

Tensor Router::Best(const Tensor& scores) const {
  if (config_.balanced) {
    const Tensor turns =
        at::arange(scores.size(0) * config_.active, scores.options().dtype(at::kLong));
    return turns.remainder_(config_.count).view({-1, config_.active});
  }
  Tensor ranked = bias_.defined() ? scores + bias_ : scores;
  if (config_.active_groups < config_.groups) {
    const Tensor groups = ranked.unflatten(1, {config_.groups, -1});
    const Tensor worth = std::get<0>(groups.topk(2)).sum(-1);
    const Tensor closed = at::ones_like(worth, at::kBool)
                              .scatter_(1, std::get<1>(worth.topk(config_.active_groups)), false);
    ranked = groups.masked_fill(closed.unsqueeze(-1), -std::numeric_limits<float>::infinity())
                 .flatten(1);
  }
  return std::get<1>(ranked.topk(config_.active));
}

Tensor Router::Choose(const Tensor& scores, const ExpertRouting& routing) const {
  Tensor chosen = Best(scores);
  if (routing.replayed.defined()) {
    const Tensor replayed = routing.replayed.select(1, index_);
    chosen = at::where(replayed >= 0, replayed, chosen);
  }
  if (routing.chosen.defined()) routing.chosen.select(1, index_).copy_(chosen);
  if (routing.loads.defined()) routing.loads[index_].add_(CountChoices(chosen, config_.count));
  return chosen;
}

Tensor Router::Weights(const Tensor& scores, const Tensor& chosen) const {
  Tensor weights = scores.gather(1, chosen);
  if (config_.normalised) weights.div_(SumOfEach(weights) + kLeastSum);
  return config_.scale == 1 ? weights : weights.mul_(config_.scale);
}

void Router::Backward(const Tensor& grad_weights, const Tensor& x, const Tensor& chosen,
                      const Tensor& grad_x) const {
  const Tensor scores = Scores(x);
  Tensor grad = grad_weights * config_.scale;
  if (config_.normalised) {
    const Tensor own = scores.gather(1, chosen);
    const Tensor sum = SumOfEach(own) + kLeastSum;
    grad = (grad - SumOfEach(grad * own) / sum) / sum;
  }
  grad = at::zeros_like(scores).scatter_add_(1, chosen, grad);
  grad = config_.sigmoid ? at::sigmoid_backward(grad, scores)
                         : scores * (grad - SumOfEach(grad * scores));
  grad = grad.to(x.scalar_type());
  kernels_.MatMul(grad, weight_.value, grad_x, {.accumulate = true});
  if (weight_.grad.defined()) kernels_.MatMul(grad.t(), x, weight_.grad, {.accumulate = true});
}

}  // namespace hone
