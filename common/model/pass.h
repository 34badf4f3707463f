// What the layers need to know about the tokens that go through them together.
//
// Training and sampling run the same layers, and differ only in this.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/model/adapter.h"

namespace hone {

class ExpertExchange;

// What a layer remembers of the tokens being decoded. Latent attention keeps its latents as the
// keys, and its indexer's keys as the values.
struct LayerState {
  KvPages kv;
  RecurrentState recurrent;
};

// Which experts the tokens go to. Each tensor may be undefined.
struct ExpertRouting {
  // Both are int32 [tokens, layers with experts, experts a token].
  Tensor replayed;  // used in place of the router's choice, where it is not -1
  Tensor chosen;    // to be filled in
  Tensor loads;  // int64 [layers with experts, experts]; Forward adds its tokens, and Recall none
  const ExpertExchange* exchange = nullptr;  // null if this process has all the experts
};

// What a kind of mixer works out once for a pass, or hands from one layer to the next.
struct MixerNotes {
  virtual ~MixerNotes() = default;
};

// An image, whose tokens are consecutive rows.
struct PassImage {
  int64_t first_row = 0;
  Tensor pixels;  // [3, height, width], bytes on the host
  // If the tower is trained: what went into each of its blocks.
  mutable std::vector<Tensor> inputs;
};

struct Pass {
  Tensor tokens;  // [tokens], int64
  Rotation rotation;
  std::vector<AdapterRows> adapters;

  // At most one is set: whole segments for training and prefill, or tokens that follow cached ones.
  std::unique_ptr<PackedAttention> packed;
  const PagedAttention* paged = nullptr;
  // What that was planned from, for the other mixers. A recorded decode step has none of them.
  std::span<const PackedSegment> segments;
  std::span<const PagedExtension> extensions;
  std::span<const PagedGroup> groups;
  mutable std::unique_ptr<MixerNotes> notes;

  // When sampling: each layer's state, and the slot in it for each token.
  std::span<const LayerState> states;
  Tensor slots;  // [tokens], int64
  StateSlots state_slots;

  ExpertRouting routing;
  std::vector<PassImage> images;
};

// The pass's ranges of adapters, and between them ranges with none, so that each row is in one.
inline std::vector<AdapterRows> CoveringRanges(const Pass& pass) {
  std::vector<AdapterRows> ranges;
  const auto fill_to = [&](int64_t row) {
    const int64_t begin = ranges.empty() ? 0 : ranges.back().end;
    if (begin < row) ranges.push_back({begin, row});
  };
  for (const AdapterRows& range : pass.adapters) {
    fill_to(range.begin);
    ranges.push_back(range);
  }
  fill_to(pass.tokens.size(0));
  return ranges;
}

// The residual stream. Its last addition is left to the next norm, which fuses the two.
struct Stream {
  Tensor residual;  // [tokens, hidden]
  Projected delta;  // the same, or with no value
};

}  // namespace hone
