// Seeded starting values. Each tensor's depend on the seed and its name alone, so that every
// process makes the same ones.
#pragma once

#include "common/model/parameters.h"

namespace hone {

// A model as transformers starts one: normal matrices, norms of one and biases of zero.
TensorSource RandomModel(const Backend& backend, uint64_t seed);

// An adapter as PEFT starts one: A uniform and B zero, so that it changes nothing yet.
TensorSource FreshAdapter(uint64_t seed);

}  // namespace hone
