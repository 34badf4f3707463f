// Batches of seeded random tokens, for `data.fake`.
#pragma once

#include "hone/v1/spec.pb.h"
#include "services/orchestrator/sft/example_feed.h"

namespace hone {

// Every token but a sample's first is trained, with the loss of the spec's algorithm.
DrawnBatch FakeBatch(const v1::RunSpec& spec, int64_t vocab, int64_t step);

}  // namespace hone
