// The one language model, for training and for sampling. ModelConfig says which family it is.
//
// The embedding, each layer and the head are called apart, forward and backward, so that the
// caller decides what to keep between them.
#pragma once

#include <memory>
#include <vector>

#include "common/model/decoder_layer.h"
#include "common/model/vision_tower.h"

namespace hone {

// The final norm and the product with the vocabulary, on the rows that predict a token.
class LmHead {
 public:
  // rows: int64 indexes into the stream, or undefined for all of it.
  Normed Norm(const Stream& stream, const Tensor& rows) const;
  // [rows, vocab], fp32, in `buffer` if that is given.
  Tensor Logits(const Tensor& normed, const Tensor& buffer = {}) const;

  // The gradient of the logits is a row of `slope` times a number, so each part of the backward
  // pass scales whatever is smallest.
  bool trainable() const { return projection_->grad.defined(); }
  void AddWeightGradient(const Tensor& slope, const Tensor& scale, const Tensor& normed) const;
  void SlopeOfNormed(const Tensor& slope, const Tensor& out) const;
  // The gradient of the stream at the rows of `input`.
  Tensor NormBackward(const Tensor& normed_slope, const Tensor& scale, const Normed& input) const;

 private:
  friend class Decoder;

  const Kernels* kernels_ = nullptr;
  RmsNorm norm_;
  std::shared_ptr<Projection> projection_;
  int64_t vocab_ = 0;
};

// Frozen, it is immutable and may be shared between threads.
class Decoder {
 public:
  // `base` is needed with `loader.replacements`, and shares the weights that are not replaced.
  static absl::StatusOr<std::unique_ptr<Decoder>> Load(const ModelConfig& config,
                                                       const WeightLoader& loader,
                                                       const Decoder* base = nullptr);

  const ModelConfig& config() const { return config_; }
  const Backend& backend() const { return backend_; }
  // Whether EmbedBackward has anything to do.
  bool TrainsInputs(const Pass& pass) const;

  // A pass with no attention planned yet. `adapter` may be null.
  Pass BeginPass(const std::vector<int64_t>& tokens, const std::vector<int64_t>& positions,
                 const Adapter* adapter) const;
  // The same from int64 tensors on the device.
  Pass BeginPass(Tensor tokens, const Tensor& positions, const Adapter* adapter) const;
  // `position` is that of its tokens in time. This gives them their rows and columns too.
  void AddImage(int64_t first_row, int64_t position, Tensor pixels, Pass& pass) const;
  // `segments` must outlive the pass.
  void PlanPacked(std::span<const PackedSegment> segments, Pass& pass) const;
  // See Block::recordable.
  bool recordable() const;
  AttentionShape attention_shape() const {
    return {config_.heads, config_.kv_heads, config_.head_dim, backend_.device};
  }
  // See Adapter::Attach.
  void Carry(Adapter& adapter, std::optional<StackSide> side) const;

  Stream Embed(const Pass& pass) const;
  // It uses up `grad`.
  void EmbedBackward(const Tensor& grad, const Pass& pass) const;
  const std::vector<DecoderLayer>& layers() const { return layers_; }
  const LmHead& head() const { return head_; }

  // The embedding and all layers, keeping nothing for a backward pass.
  Stream Infer(const Pass& pass) const;

 private:
  Rotation RotationBy(const Tensor& angles) const;

  ModelConfig config_;
  Backend backend_;
  Tensor inverse_frequencies_;
  std::shared_ptr<Projection> embedding_;
  VisionTower tower_;  // loaded only if the model sees
  std::vector<DecoderLayer> layers_;
  LmHead head_;
};

}  // namespace hone
