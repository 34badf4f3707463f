#include "services/trainer/parallel/compression/gradient_compressor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/base/random.h"
#include "services/trainer/parallel/compression/sparse_choice.h"

namespace hone {
namespace {

// Keeps the masks apart from what else is drawn from the run's seed.
constexpr uint64_t kMaskStream = 0x6d61736b;

// The power of two that brings `bound` just under 32768, half of fp16's range.
double ScaleForHalves(float bound) {
  int exponent = 0;
  std::frexp(bound, &exponent);
  return std::ldexp(1.0, std::min(15 - exponent, 126));
}

}  // namespace

GradientCompressor::GradientCompressor(const v1::CompressionSpec& spec, uint64_t seed, Mesh mesh,
                                       std::vector<Tensor> gradients)
    : spec_(spec),
      seed_(MixSeed(MixSeed(seed, kMaskStream), mesh.shards->rank())),
      mesh_(std::move(mesh)),
      gradients_(std::move(gradients)),
      gradient_(gradients_) {
  if (feeds_back()) ResetResiduals();
}

const std::vector<Tensor>& GradientCompressor::ResetResiduals() {
  if (!residuals_) {
    residuals_.emplace();
    for (const Tensor& gradient : gradients_) residuals_->push_back(at::empty_like(gradient));
  }
  JoinedVector(*residuals_).Fill(0);
  return *residuals_;
}

void GradientCompressor::Exchange(int64_t step) {
  if (!compresses() && !residuals_) return;
  if (!IsFiniteEverywhere()) return gradient_.Fill(std::numeric_limits<float>::quiet_NaN());
  if (residuals_ && !feeds_back()) DrainResiduals();
  if (!compresses() || gradient_.size() == 0) return;

  const JoinedVector unsent(residuals_ ? *residuals_ : gradients_);
  if (residuals_) unsent.Add(gradient_);
  if (spec_.type() == v1::COMPRESSION_TYPE_TOP_K) return SumLargest(unsent);
  if (spec_.type() == v1::COMPRESSION_TYPE_RANDOM) return SumRandom(unsent, step);
  SumHalves(unsent);
}

// All ranks are asked, because a step that one shard spoils is skipped by all, and what the others
// had sent would be lost. Values so large that a norm overflows would spoil many later steps too.
bool GradientCompressor::IsFiniteEverywhere() const {
  const double largest = gradient_.size() > 0 ? gradient_.Largest().max().item<double>() : 0;
  const bool finite = largest * largest * gradient_.size() <= std::numeric_limits<float>::max();
  const Tensor spoilt = at::full({1}, finite ? 0 : 1, at::kFloat);
  mesh_.all->AllReduce(spoilt, Reduction::kMax).Wait();
  return spoilt.item<float>() == 0;
}

void GradientCompressor::DrainResiduals() {
  const JoinedVector residual(*residuals_);
  for (const Tensor& piece : residual.pieces()) {
    if (!compresses()) piece.copy_(Summed(piece));
  }
  gradient_.Add(residual);
  residuals_.reset();
}

// The gradients may be in host memory while the group is one of GPUs.
Tensor GradientCompressor::Summed(const Tensor& part) const {
  const Tensor sum = part.to(mesh_.replicas->device());
  mesh_.replicas->AllReduce(sum, Reduction::kSum).Wait();
  return sum.to(part.device());
}

Tensor GradientCompressor::Gathered(const Tensor& part) const {
  const Tensor own = part.to(mesh_.replicas->device());
  const Tensor all = own.new_empty({mesh_.replicas->size(), own.numel()});
  mesh_.replicas->AllGather(all.flatten(), own).Wait();
  return all.to(part.device());
}

void GradientCompressor::SumLargest(const JoinedVector& unsent) const {
  const int64_t size = unsent.size();
  const int64_t count = std::max<int64_t>(static_cast<int64_t>(spec_.ratio() * size), 1);
  const Tensor chosen = LargestIndexes(unsent, count);
  // All lists are equally long. A short one ends with indexes past the end.
  const auto gather = [&](const Tensor& list, int64_t filler) {
    return Gathered(at::constant_pad_nd(list, {0, count - list.numel()}, filler));
  };
  const bool narrow = size <= std::numeric_limits<int32_t>::max();
  const Tensor indexes = gather(chosen.to(narrow ? at::kInt : at::kLong), size);
  const Tensor values = gather(unsent.Take(chosen), 0);
  gradient_.Fill(0);
  for (int replica = 0; replica < mesh_.replicas->size(); ++replica) {
    gradient_.Add(indexes[replica].to(at::kLong), values[replica]);
  }
}

void GradientCompressor::SumRandom(const JoinedVector& unsent, int64_t step) const {
  const Tensor chosen =
      RandomIndexes(unsent.size(), spec_.ratio(), MixSeed(seed_, step), unsent.device());
  const Tensor values = unsent.Take(chosen);
  gradient_.Fill(0);
  if (chosen.numel() == 0) return;
  // Either feedback or this factor makes up for what is left out. Both would count it twice.
  gradient_.Add(chosen, Summed(values).div_(feeds_back() ? 1 : spec_.ratio()));
}

// Each piece has its own scale, from the sum of the replicas' largest values. So no sum overflows,
// and a tensor of small gradients keeps its digits beside one of large ones.
void GradientCompressor::SumHalves(const JoinedVector& unsent) const {
  const std::vector<Tensor>& pieces = unsent.pieces();
  const Tensor bounds = Summed(unsent.Largest()).cpu();
  const auto scale = [&](size_t i) { return ScaleForHalves(bounds.data_ptr<float>()[i]); };
  const auto part = [&](const Tensor& all, size_t i) {
    return all.narrow(0, unsent.start(i), pieces[i].numel());
  };
  const Tensor halves = at::empty({unsent.size()}, pieces.front().options().dtype(at::kHalf));
  for (size_t i = 0; i < pieces.size(); ++i) {
    part(halves, i).copy_(pieces[i] * scale(i));
    if (feeds_back()) pieces[i].sub_(part(halves, i), 1 / scale(i));
  }
  const Tensor sums = Summed(halves);
  for (size_t i = 0; i < pieces.size(); ++i) {
    gradient_.pieces()[i].copy_(part(sums, i)).mul_(1 / scale(i));
  }
}

}  // namespace hone
