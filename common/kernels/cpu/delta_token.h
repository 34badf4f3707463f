// One token through one head of Gated DeltaNet.
#pragma once

#include <cstdint>

namespace hone::cpu {

// Replaces each of `n` values with its SiLU.
void SiluRow(int64_t n, float* x);

struct DeltaToken {
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  const float* q = nullptr;
  const float* k = nullptr;
  float* v = nullptr;  // it is used up
  float decay = 0;
  float beta = 0;
};

// The two states [key_dim, value_dim] may be one.
void AdvanceDeltaHead(const DeltaToken& token, const float* from, float* to, float* out);

}  // namespace hone::cpu
