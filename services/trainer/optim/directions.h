// The updates that need a whole tensor. Each replaces a gradient with the direction to move
// against.
#pragma once

#include <span>

#include "common/kernels/backend.h"
#include "services/trainer/optim/stretch.h"

namespace hone {

// Muon's: `momentum` [rows, columns] with its singular values brought near to one size, at which
// its root mean square is about that of an AdamW update. It computes in the backend's type.
void Orthogonalize(const Tensor& momentum, const Backend& backend);

// transformers' Adafactor, with no relative step and no scaling by the weights' size. `squares` is
// the running mean of each row's and each column's, or for a vector of each value's.
void AdafactorDirection(const Tensor& grad, std::span<const Tensor> squares,
                        const StepSettings& settings);

}  // namespace hone
