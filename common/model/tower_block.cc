#include "common/model/tower_block.h"

#include <cmath>

#include "common/base/status.h"
#include "common/hub/vision_layout.h"

namespace hone {
namespace {

constexpr double kEpsilon = 1e-6;
constexpr int64_t kScoresAtOnce = 1 << 24;

// Of [..., patches, dim]. A direction of -1 turns back.
Tensor Rotate(const Tensor& x, const Rotation& rotation, int direction) {
  const std::vector<Tensor> half = x.chunk(2, -1);
  const Tensor sin = rotation.sin * direction;
  return at::cat({half[0] * rotation.cos - half[1] * sin, half[1] * rotation.cos + half[0] * sin},
                 -1)
      .to(x.scalar_type());
}

// Each is [heads, patches, dim]. Gives the gradients of q, k and v, stacked.
Tensor AttentionBackward(const Tensor& grad, const Tensor& q, const Tensor& k, const Tensor& v) {
  const double scale = 1 / std::sqrt(q.size(2));
  Tensor grads = at::zeros({3, q.size(0), q.size(1), q.size(2)}, q.options().dtype(at::kFloat));
  const int64_t band = std::max<int64_t>(kScoresAtOnce / q.size(0) / q.size(1), 1);
  for (int64_t row = 0; row < q.size(1); row += band) {
    const auto cut = [&](const Tensor& x) { return x.slice(1, row, row + band); };
    const Tensor probabilities = cut(q).bmm(k.mT()).mul_(scale).softmax(-1, at::kFloat);
    const Tensor by_key = cut(grad).bmm(v.mT()) * probabilities;
    const Tensor grad_scores =
        at::addcmul(by_key, probabilities, by_key.sum(-1, /*keepdim=*/true), -1)
            .mul_(scale)
            .to(q.scalar_type());
    cut(grads[0]).copy_(grad_scores.bmm(k));
    grads[1].add_(grad_scores.mT().bmm(cut(q)));
    grads[2].add_(probabilities.to(q.scalar_type()).mT().bmm(cut(grad)));
  }
  return grads;
}

}  // namespace

// One forward pass up to the last product, and what the backward pass needs of it.
class TowerBlock::Work {
 public:
  Work(const TowerBlock& block, const Tensor& x, const Call& call) : block_(block), call_(call) {
    Tensor middle = x;
    if (block.merged_ == 0) {
      const Tensor qkv =
          Project(kQkv, Norm(0, x)).view({x.size(0), 3, block.heads_, -1}).permute({1, 2, 0, 3});
      qk_ = Rotate(qkv.slice(0, 0, 2), call.rotation, 1);
      v_ = qkv[2];
      const Tensor attended =
          at::scaled_dot_product_attention(qk_.slice(0, 0, 1), qk_.slice(0, 1), v_.unsqueeze(0));
      middle = x + Project(kAttentionOutput, attended[0].transpose(0, 1).flatten(1));
    }
    widened_ = Project(kGateUp,
                       Norm(1, middle).view({x.size(0) / std::max<int64_t>(block.merged_, 1), -1}));
    out = Project(kDown, at::gelu(widened_, Approximation()));
    if (block.merged_ == 0) out = out + middle;
  }

  Tensor Backward(const Tensor& grad) const {
    const Tensor grad_widened = at::gelu_backward(Back(kDown, grad), widened_, Approximation());
    Tensor grad_middle = NormBackward(1, Back(kGateUp, grad_widened));
    if (block_.merged_ > 0) return grad_middle;
    grad_middle.add_(grad);
    const Tensor grad_attended =
        Back(kAttentionOutput, grad_middle).unflatten(1, {block_.heads_, -1}).transpose(0, 1);
    const Tensor grad_qkv = AttentionBackward(grad_attended, qk_[0], qk_[1], v_);
    grad_qkv.slice(0, 0, 2).copy_(Rotate(grad_qkv.slice(0, 0, 2), call_.rotation, -1));
    return grad_middle.add_(NormBackward(
        0,
        Back(kQkv, grad_qkv.permute({2, 0, 1, 3}).flatten(1).to(grad.scalar_type()).contiguous())));
  }

  Tensor out;

 private:
  struct NormSaved {
    Tensor input;
    Tensor mean;
    Tensor inverse_deviation;
  };

  const char* Approximation() const { return block_.merged_ == 0 ? "tanh" : "none"; }

  std::vector<AdapterRows> Adapters(const Tensor& x) const {
    if (call_.adapter == nullptr) return {};
    return {{0, x.size(0), call_.adapter}};
  }
  Tensor Project(Site site, const Tensor& x) {
    return Settled(*block_.kernels_, block_.linears_[site].Forward(x, Adapters(x), kept_[site]));
  }
  Tensor Back(Site site, const Tensor& grad) const {
    return block_.linears_[site].Backward(grad, Adapters(grad), kept_[site]);
  }

  Tensor Norm(int which, const Tensor& x) {
    NormSaved& saved = norms_[which] = {x};
    Tensor normed;
    std::tie(normed, saved.mean, saved.inverse_deviation) = at::native_layer_norm(
        x, x.size(1), block_.norms_[2 * which].value, block_.norms_[2 * which + 1].value, kEpsilon);
    return normed;
  }
  Tensor NormBackward(int which, const Tensor& grad) const {
    const auto& [x, mean, inverse_deviation] = norms_[which];
    const Weight& weight = block_.norms_[2 * which];
    const Weight& bias = block_.norms_[2 * which + 1];
    const auto [grad_x, grad_weight, grad_bias] = at::native_layer_norm_backward(
        grad.reshape(x.sizes()), x, x.size(1), mean, inverse_deviation, weight.value, bias.value,
        {true, weight.grad.defined(), bias.grad.defined()});
    if (weight.grad.defined()) weight.grad.add_(grad_weight);
    if (bias.grad.defined()) bias.grad.add_(grad_bias);
    return grad_x;
  }

  const TowerBlock& block_;
  const Call& call_;
  std::array<Linear::Saved, kSiteCount> kept_;
  std::array<NormSaved, 2> norms_;
  Tensor qk_;  // [2, heads, patches, dim]
  Tensor v_;
  Tensor widened_;
};

absl::Status TowerBlock::Load(const ModelConfig& config, int64_t block,
                              const WeightLoader& loader) {
  const VisionConfig& vision = *config.vision;
  kernels_ = loader.backend.kernels;
  heads_ = vision.heads;
  merged_ = block == vision.layers ? vision.merge * vision.merge : 0;
  const std::vector<Stack> stacks = TowerStacks(config, block);
  HONE_ASSIGN_OR_RETURN(const std::vector<Weight> weights, loader.LoadLayer(stacks));
  for (int i = 0; i < std::ssize(weights); ++i) {
    const Weight& weight = weights[i];
    if (!weight.value.defined()) continue;
    trained_ |= weight.grad.defined();
    if (i < kTowerNormStacks) {
      norms_[i] = weight;
      continue;
    }
    const auto site = static_cast<Site>((i - kTowerNormStacks) / 2);
    Linear& linear = linears_[site];
    if (!linear.base())
      linear = Linear(*kernels_, config.layers + block, site, weight.value.size(0), {}, {});
    weight.value.dim() == 2 ? linear.Replace(loader.Project(weight)) : linear.Replace(weight);
  }
  return absl::OkStatus();
}

Tensor TowerBlock::Forward(const Tensor& x, const Call& call) const {
  return Work(*this, x, call).out;
}

Tensor TowerBlock::Backward(const Tensor& grad, const Tensor& x, const Call& call) const {
  return Work(*this, x, call).Backward(grad);
}

}  // namespace hone
