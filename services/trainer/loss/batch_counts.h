// The counts that a batch's loss is divided by, and which segments make up each sample.
#pragma once

#include <cstdint>
#include <vector>

#include "hone/v1/batch.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct TokenPlace {
  int32_t segment = 0;
  int32_t index = 0;
};

// An absent stream is all zeros.
inline float ValueAt(const google::protobuf::RepeatedField<float>& stream, int index) {
  return index < stream.size() ? stream[index] : 0;
}

// Whether the policy drew this token and is trained on having drawn it.
inline bool IsSampled(const v1::Segment& segment, int index) {
  return ValueAt(segment.rl_weights(), index) != 0 || ValueAt(segment.ref_kl_weights(), index) != 0;
}

inline bool IsTrained(const v1::Segment& segment, int index) {
  return IsSampled(segment, index) || ValueAt(segment.ce_weights(), index) != 0;
}

struct BatchCounts {
  explicit BatchCounts(const v1::TokenForest& forest);

  // The tokens with a weight in each component.
  int64_t rl = 0;
  int64_t ce = 0;
  int64_t ref_kl = 0;

  std::vector<int32_t> sample_of;  // by segment, from 0 with no gaps
  std::vector<int64_t> sample_rl;  // each sample's part of `rl`
  int64_t rl_samples = 0;          // those whose part is not 0
};

// If so, a token's gradient depends on the others of its sample.
inline bool NeedsWholeSamples(const BatchCounts& counts, const v1::LossSpec& spec) {
  return counts.rl > 0 &&
         (spec.type() == v1::LOSS_TYPE_CUSTOM || spec.ratio() == v1::LOSS_SCOPE_SEQUENCE);
}

// By segment: those of the samples that count in the loss's divisor, but add exactly nothing to it
// or to its gradient, and so need not go through the model.
std::vector<bool> IdleSegments(const v1::TokenForest& forest, const v1::RunSpec& spec);

}  // namespace hone
