#include "common/model/decoder.h"

#include <algorithm>

#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

const Adapter* AdapterAt(const Pass& pass, int64_t row) {
  for (const AdapterRows& range : pass.adapters) {
    if (range.begin <= row && row < range.end) return range.adapter;
  }
  return nullptr;
}

}  // namespace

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
  if (weights[1].value.defined())
    head.norm_ = {weights[1], config.norm_epsilon, config.norm_offset};
  project(weights[2], head.projection_);
  if (config.tied_embeddings) head.projection_ = decoder->embedding_;

  if (config.sees()) HONE_RETURN_IF_ERROR(decoder->tower_.Load(config, loader));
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
  Pass pass = {.tokens = std::move(tokens),
               .rotation = RotationBy(at::outer(positions, inverse_frequencies_))};
  if (adapter != nullptr) pass.adapters = {{0, positions.size(0), adapter}};
  return pass;
}

Rotation Decoder::RotationBy(const Tensor& angles) const {
  const float factor = config_.rope.attention_factor;
  if (factor == 1) return {angles.cos(), angles.sin()};
  return {angles.cos().mul_(factor), angles.sin().mul_(factor)};
}

void Decoder::AddImage(int64_t first_row, int64_t position, Tensor pixels, Pass& pass) const {
  const auto [rows, columns] =
      tower_.GridOf(pass.images.emplace_back(first_row, std::move(pixels)));
  const Tensor token = at::arange(rows * columns, pass.tokens.options());
  const Tensor axes =
      at::stack({at::zeros_like(token), token.div(columns, "floor"), token % columns}, 1) +
      position;
  const Rotation own = RotationBy(
      axes.index_select(1, ToDevice(config_.rope.axes, backend_.device)) * inverse_frequencies_);
  pass.rotation.cos.narrow(0, first_row, rows * columns).copy_(own.cos);
  pass.rotation.sin.narrow(0, first_row, rows * columns).copy_(own.sin);
}

void Decoder::PlanPacked(std::span<const PackedSegment> segments, Pass& pass) const {
  pass.segments = segments;
  if (!config_.latent) pass.packed = backend_.kernels->PlanPacked(segments, attention_shape());
}

bool Decoder::recordable() const { return std::ranges::all_of(layers_, &DecoderLayer::recordable); }

void Decoder::Carry(Adapter& adapter, std::optional<StackSide> side) const {
  const auto base = [this](int64_t stage, Site site) {
    const int64_t block = stage - config_.layers;
    return (block < 0 ? layers_[stage].linear(site) : tower_.linear(block, site)).base();
  };
  adapter.Attach(base, side);
}

Stream Decoder::Embed(const Pass& pass) const {
  const Tensor rows = embedding_->matrix->Rows(pass.tokens);
  for (const PassImage& image : pass.images) {
    const Tensor seen = tower_.Forward(image, AdapterAt(pass, image.first_row));
    rows.narrow(0, image.first_row, seen.size(0)).copy_(seen);
  }
  return {.residual = rows};
}

bool Decoder::TrainsInputs(const Pass& pass) const {
  return embedding_->grad.defined() || (!pass.images.empty() && tower_.Trains(AdapterAt(pass, 0)));
}

void Decoder::EmbedBackward(const Tensor& grad, const Pass& pass) const {
  for (const PassImage& image : pass.images) {
    const auto [rows, columns] = tower_.GridOf(image);
    const Tensor own = grad.narrow(0, image.first_row, rows * columns);
    if (!image.inputs.empty()) tower_.Backward(own, image, AdapterAt(pass, image.first_row));
    own.zero_();
  }
  if (embedding_->grad.defined()) embedding_->grad.index_add_(0, pass.tokens, grad.to(at::kFloat));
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
