#include "services/trainer/optim/elementwise.h"

#include "common/kernels/reference/moment_codes.h"

namespace hone {
namespace {

constexpr double kAdamEpsilon = 1e-8;

AdamWState AdamBuffers(const Stretch& tile) {
  return {tile.master, tile.grad, tile.state[0], tile.state[1], tile.value};
}

AdamWStep AdamStep(const v1::OptimSpec& optim, const StepSettings& settings) {
  return {settings.step,        settings.lr,  optim.betas1(),     optim.betas2(),
          optim.weight_decay(), kAdamEpsilon, settings.grad_scale};
}

Update AdamW(const v1::OptimSpec& optim, const Backend& backend) {
  return [optim, kernels = backend.kernels](const Stretch& tile, const StepSettings& settings) {
    kernels->AdamW(AdamBuffers(tile), AdamStep(optim, settings));
  };
}

Update AdamW8Bit(const v1::OptimSpec& optim, const Backend& backend) {
  return [optim, kernels = backend.kernels, tables = MomentTables().to(backend.device)](
             const Stretch& tile, const StepSettings& settings) {
    kernels->AdamW8Bit(AdamBuffers(tile), {tile.state[2], tile.state[3], tables},
                       AdamStep(optim, settings));
  };
}

const Tensor& Clip(const Stretch& tile, const StepSettings& settings) {
  return settings.grad_scale == 1 ? tile.grad : tile.grad.mul_(settings.grad_scale);
}

void Sgd(const v1::OptimSpec& optim, const Stretch& tile, const StepSettings& settings) {
  Tensor direction = Clip(tile, settings).add_(tile.master, optim.weight_decay());
  if (optim.momentum() > 0) {
    const Tensor& momentum = tile.state[0].mul_(optim.momentum()).add_(direction);
    direction = optim.nesterov() ? direction.add_(momentum, optim.momentum()) : momentum;
  }
  Descend(tile, direction, settings.lr, /*weight_decay=*/0);
}

void SignSgd(const v1::OptimSpec& optim, const Stretch& tile, const StepSettings& settings) {
  Descend(tile, tile.grad.sign_(), settings.lr, optim.weight_decay());
}

void Lion(const v1::OptimSpec& optim, const Stretch& tile, const StepSettings& settings) {
  const Tensor& grad = Clip(tile, settings);
  const Tensor& momentum = tile.state[0];
  const Tensor direction = momentum.mul(optim.betas1()).add_(grad, 1 - optim.betas1()).sign_();
  momentum.mul_(optim.betas2()).add_(grad, 1 - optim.betas2());
  Descend(tile, direction, settings.lr, optim.weight_decay());
}

void MuonMomentum(const v1::OptimSpec& optim, const Stretch& tile, const StepSettings& settings) {
  tile.state[0].copy_(Clip(tile, settings).add_(tile.state[0], optim.mu()));
}

}  // namespace

ElementwiseRule RuleFor(v1::OptimizerType type, const v1::OptimSpec& optim, const Backend& backend,
                        at::ScalarType moment_type) {
  const StateKind momentum = {"momentum", moment_type};
  switch (type) {
    case v1::OPTIMIZER_TYPE_ADAMW_8BIT:
      return {{{"exp_avg_codes", at::kByte},
               {"exp_avg_sq_codes", at::kByte},
               {"exp_avg_absmax", at::kFloat, kMomentBlock},
               {"exp_avg_sq_absmax", at::kFloat, kMomentBlock}},
              AdamW8Bit(optim, backend)};
    case v1::OPTIMIZER_TYPE_SGD:
      return {std::vector(optim.momentum() > 0 ? 1 : 0, momentum), std::bind_front(Sgd, optim)};
    case v1::OPTIMIZER_TYPE_SIGN_SGD:
      return {{}, std::bind_front(SignSgd, optim)};
    case v1::OPTIMIZER_TYPE_LION:
      return {{momentum}, std::bind_front(Lion, optim)};
    case v1::OPTIMIZER_TYPE_MUON:
      return {{momentum}, std::bind_front(MuonMomentum, optim)};
    default:
      return {{{"exp_avg", moment_type}, {"exp_avg_sq", moment_type}}, AdamW(optim, backend)};
  }
}

}  // namespace hone
