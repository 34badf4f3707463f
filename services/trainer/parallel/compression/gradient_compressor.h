// Sums a shard's gradient over the replicas, sending only part of it, or fewer bits.
//
// With error feedback, what a replica did not send is its residual, and joins its next gradient.
#pragma once

#include <optional>
#include <vector>

#include "services/trainer/parallel/compression/joined_vector.h"
#include "services/trainer/parallel/mesh.h"

namespace hone {

class GradientCompressor {
 public:
  // gradients: contiguous fp32 views of the trained values in this rank's shard, and of nothing
  // else. They lie on one device, and may be empty. Every replica gives the same sizes.
  GradientCompressor(const v1::CompressionSpec& spec, uint64_t seed, Mesh mesh,
                     std::vector<Tensor> gradients);

  // If not, the caller sums the gradients over the replicas itself, before Exchange.
  bool compresses() const { return spec_.type() > v1::COMPRESSION_TYPE_NONE; }

  // All ranks call it, before clipping. Every replica is left with the same bits. If any rank's
  // gradient is not finite, all gradients become NaN and the residuals stay as they were.
  void Exchange(int64_t step);

  // One for each gradient, of its shape. Nothing if there are none to save.
  const std::optional<std::vector<Tensor>>& residuals() const { return residuals_; }
  // Zeros, to read a checkpoint's into. If one rank calls it, all must. Without error feedback they
  // join the next gradient, and are then dropped.
  const std::vector<Tensor>& ResetResiduals();

 private:
  bool feeds_back() const { return compresses() && spec_.error_feedback(); }
  bool IsFiniteEverywhere() const;
  void DrainResiduals();
  Tensor Summed(const Tensor& part) const;
  // [replicas, values]
  Tensor Gathered(const Tensor& part) const;

  // Each takes what it sends out of `unsent`, which may be the gradient itself, and then overwrites
  // the gradient with the sum of what all have sent.
  void SumLargest(const JoinedVector& unsent) const;
  void SumRandom(const JoinedVector& unsent, int64_t step) const;
  void SumHalves(const JoinedVector& unsent) const;

  v1::CompressionSpec spec_;
  uint64_t seed_;
  Mesh mesh_;
  std::vector<Tensor> gradients_;
  JoinedVector gradient_;
  std::optional<std::vector<Tensor>> residuals_;
};

}  // namespace hone
