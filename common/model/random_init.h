// Seeded starting values. Each tensor's depend on the seed and its name alone, so that every
// process makes the same ones.
#pragma once

#include "common/model/parameters.h"

namespace hone {

// A model as transformers starts one: normal matrices, norms of one and biases of zero.
TensorSource RandomModel(const Backend& backend, uint64_t seed);

enum class AdapterInit { kUniformA, kGaussianA, kUniformBoth };

// LoRA matrices as PEFT starts them. B is zero unless said otherwise, and so are DoRA's magnitudes.
// The rank is needed only for experts, whose A does not tell it.
TensorSource FreshAdapter(uint64_t seed, AdapterInit init, int64_t rank = 0);

}  // namespace hone
