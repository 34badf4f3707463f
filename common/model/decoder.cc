#include "common/model/decoder.h"

#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {

Normed LmHead::Norm(const Stream& stream, const Tensor& rows) const {
  const auto select = [&](const Tensor& x) {
    return rows.defined() && x.defined() ? x.index_select(0, rows) : x;
  };
  Projected delta = stream.delta;
  delta.value = select(delta.value);
  delta.low_rank = select(delta.low_rank);
  return kernels_->AddRmsNorm(select(stream.residual), delta, norm_);
}

Tensor LmHead::Logits(const Tensor& normed, const Tensor& buffer) const {
  Tensor logits = buffer.defined()
                      ? buffer.narrow(0, 0, normed.size(0))
                      : at::empty({normed.size(0), vocab_}, normed.options().dtype(at::kFloat));
  projection_->matrix->Apply(normed, logits, {});
  return logits;
}

void LmHead::AddWeightGradient(const Tensor& slope, const Tensor& scale,
                               const Tensor& normed) const {
  kernels_->MatMul(slope.t(), (normed * scale.unsqueeze(1)).to(normed.scalar_type()),
                   projection_->grad, {.accumulate = true});
}

void LmHead::SlopeOfNormed(const Tensor& slope, const Tensor& out) const {
  projection_->matrix->ApplyTransposed(slope, out, {});
}

Tensor LmHead::NormBackward(const Tensor& normed_slope, const Tensor& scale,
                            const Normed& input) const {
  return kernels_->AddRmsNormBackward(normed_slope.mul_(scale.unsqueeze(1)), /*grad_sum=*/{},
                                      input.sum, norm_);
}

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Load(const ModelConfig& config,
                                                       const WeightLoader& loader,
                                                       const Decoder* base) {
  auto decoder = base != nullptr ? std::make_unique<Decoder>(*base) : std::make_unique<Decoder>();
  decoder->config_ = config;
  decoder->backend_ = loader.backend;
  decoder->inverse_frequencies_ = ToDevice(config.rope.inverse_frequencies, loader.backend.device);

  LmHead& head = decoder->head_;
  head.kernels_ = loader.backend.kernels;
  head.vocab_ = config.vocab;
  HONE_ASSIGN_OR_RETURN(std::vector<Weight> weights, loader.LoadLayer(OuterStacks(config)));
  const auto project = [&](Weight& weight, std::shared_ptr<Projection>& target) {
    if (!weight.value.defined()) return;
    target = std::make_shared<Projection>(loader.Project(std::move(weight)));
  };
  project(weights[0], decoder->embedding_);
  if (weights[1].value.defined()) head.norm_ = {weights[1], config.norm_epsilon};
  project(weights[2], head.projection_);
  if (config.tied_embeddings) head.projection_ = decoder->embedding_;

  decoder->layers_.resize(config.layers);
  for (int64_t index = 0; index < config.layers; ++index) {
    HONE_ASSIGN_OR_RETURN(decoder->layers_[index],
                          DecoderLayer::Load(config, index, loader,
                                             base != nullptr ? &base->layers_[index] : nullptr));
  }
  return decoder;
}

Pass Decoder::BeginPass(const std::vector<int64_t>& tokens, const std::vector<int64_t>& positions,
                        const Adapter* adapter) const {
  return BeginPass(ToDevice(tokens, backend_.device), ToDevice(positions, backend_.device),
                   adapter);
}

Pass Decoder::BeginPass(Tensor tokens, const Tensor& positions, const Adapter* adapter) const {
  const Tensor angles = at::outer(positions, inverse_frequencies_);
  Pass pass = {.tokens = std::move(tokens), .rotation = {angles.cos(), angles.sin()}};
  if (const float factor = config_.rope.attention_factor; factor != 1) {
    pass.rotation.cos.mul_(factor);
    pass.rotation.sin.mul_(factor);
  }
  if (adapter != nullptr) pass.adapters = {{0, positions.size(0), adapter}};
  return pass;
}

void Decoder::Carry(Adapter& adapter, std::optional<StackSide> side) const {
  adapter.Attach([this](int64_t layer, Site site) { return layers_[layer].linear(site).base(); },
                 side);
}

Stream Decoder::Embed(const Pass& pass) const {
  return {.residual = embedding_->matrix->Rows(pass.tokens)};
}

void Decoder::EmbedBackward(const Tensor& grad, const Pass& pass) const {
  embedding_->grad.index_add_(0, pass.tokens, grad.to(at::kFloat));
}

Stream Decoder::Infer(const Pass& pass) const {
  Stream stream = Embed(pass);
  for (const DecoderLayer& layer : layers_) {
    DecoderLayer::Saved unused;
    stream = layer.Forward(stream, pass, unused);
    NoteProgress();
  }
  return stream;
}

}  // namespace hone
