// Context parallelism: one rank's share of a micro-batch, whose rows a group deals out in turn.
//
// Row i goes to member i % size, so each gets an equal part of every sequence, of its attention and
// of its trained tokens. Only attention sees the other members' rows.
#pragma once

#include <memory>
#include <optional>

#include "common/collectives/communicator.h"
#include "common/kernels/kernels.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/packer.h"

namespace hone {

struct ContextGroup {
  Communicator* ranks = nullptr;  // null is a group of one
  v1::ContextStyle style = v1::CONTEXT_STYLE_RING;

  int size() const { return ranks != nullptr ? ranks->size() : 1; }
};

// In a group of one, the share is the micro-batch itself, and nothing is copied.
class ContextShare {
 public:
  // Every member gives the same `whole`, which must outlive this.
  ContextShare(const MicroBatch& whole, const ContextGroup& group);

  // What this rank puts through the model, with no segments. All members have equally many rows,
  // and at least one target: fillers make up what is missing. A filler target has no place.
  const MicroBatch& micro() const { return own_ ? *own_ : whole_; }

  // For the rows of micro(). All members must run it together, forward and backward.
  std::unique_ptr<PackedAttention> PlanAttention(const Kernels& kernels,
                                                 const AttentionShape& shape) const;

  // From the log-probs and entropies of micro()'s targets, those of the whole's. All members call
  // it, and get the same bits.
  TokenScores Gather(const TokenScores& own) const;
  // From a value for each of the whole's targets, those of micro()'s. A filler's is zero.
  Tensor Own(const Tensor& values) const;

 private:
  const MicroBatch& whole_;
  ContextGroup group_;
  std::optional<MicroBatch> own_;
  int64_t most_targets_ = 0;  // of any member
  Tensor own_targets_;        // int64: their indexes in the whole; undefined if there are none
  Tensor gathered_places_;    // int64: for each target, its index in its member * size + member
};

}  // namespace hone
