// The head's forward and backward pass over a micro-batch, one chunk of logits at a time.
#pragma once

#include <functional>

#include "services/trainer/scoring.h"

namespace hone {

// Gradients of the loss are by the log-probs, and are divided by `divisor` here.
class HeadPass {
 public:
  // Of the trained tokens from `begin` on that `logprobs` are for.
  using ChunkGradient = std::function<Tensor(const Tensor& logprobs, int64_t begin)>;

  HeadPass(const Scorer& scorer, const MicroBatch& micro, const Stream& stream, int64_t divisor);

  // A trained head's own gradient needs a chunk's logits and its loss at once. Without `early`,
  // Backward computes the logits of all chunks but the last again.
  TokenScores Forward(const ChunkGradient& early);
  // Returns the gradient of the stream.
  Tensor Backward(const Tensor& grad);

 private:
  Tensor Chunk(const Tensor& x, int64_t begin) const { return x.slice(0, begin, begin + chunk_); }
  TokenScores ScoreChunk(int64_t begin) const;

  const Backend& backend_;
  const LmHead& head_;
  const float temperature_;
  const int64_t chunk_;
  const int64_t divisor_;
  const int64_t stream_rows_;
  const Tensor rows_;
  const Tensor targets_;
  const Normed input_;
  const Tensor normed_slope_;
  Tensor slope_scales_;
  Tensor last_slope_;  // set while the head's own gradient is still owed
};

}  // namespace hone
