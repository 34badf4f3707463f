// What the layers need to know about the tokens that go through them together.
//
// Training and sampling run the same layers, and differ only in this.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/model/adapter.h"

namespace hone {

// What a layer remembers of the tokens being decoded.
struct LayerState {
  KvPages kv;
};

struct Pass {
  Tensor tokens;  // [tokens], int64
  Rotation rotation;
  std::vector<AdapterRows> adapters;

  // Exactly one is set: whole segments for training and prefill, or tokens that follow cached ones.
  std::unique_ptr<PackedAttention> packed;
  const PagedAttention* paged = nullptr;

  // When sampling: each layer's state, and the slot in it for each token.
  std::span<const LayerState> states;
  Tensor slots;  // [tokens], int64
};

// The residual stream. Its last addition is left to the next norm, which fuses the two.
struct Stream {
  Tensor residual;  // [tokens, hidden]
  Projected delta;  // the same, or with no value
};

}  // namespace hone
