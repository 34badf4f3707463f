#include "common/model/decoder.h"

#include "common/base/status.h"

namespace hone {

LmHead::LmHead(const Kernels* kernels, RmsNorm norm, std::shared_ptr<Projection> projection,
               int64_t vocab)
    : kernels_(kernels),
      norm_(std::move(norm)),
      projection_(std::move(projection)),
      vocab_(vocab) {}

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
                                                       const WeightLoader& loader) {
  auto decoder = std::make_unique<Decoder>();
  decoder->config_ = config;
  decoder->backend_ = loader.backend;
  decoder->inverse_frequencies_ = ToDevice(config.rope.inverse_frequencies, loader.backend.device);

  {
    const auto table = [&](const char* name) {
      return Stack{{{name, config.vocab}}, config.hidden};
    };
    const Stack stacks[] = {table("model.embed_tokens.weight"),
                            {{{"model.norm.weight", config.hidden}}},
                            config.tied_embeddings ? Stack{} : table("lm_head.weight")};
    HONE_ASSIGN_OR_RETURN(std::vector<Weight> weights, loader.LoadLayer(stacks));
    const auto project = [&](Weight& weight) {
      return std::make_shared<Projection>(loader.Project(std::move(weight)));
    };
    decoder->embedding_ = project(weights[0]);
    decoder->head_ =
        LmHead(loader.backend.kernels, {weights[1], config.norm_epsilon},
               config.tied_embeddings ? decoder->embedding_ : project(weights[2]), config.vocab);
  }
  for (int64_t index = 0; index < config.layers; ++index) {
    HONE_ASSIGN_OR_RETURN(DecoderLayer layer, DecoderLayer::Load(config, index, loader));
    decoder->layers_.push_back(std::move(layer));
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

void Decoder::Carry(Adapter& adapter, StackSide side) const {
  adapter.StackOn([this](int64_t layer,
                         Site site) -> const Matrix& { return layers_[layer].linear(site).base(); },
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
  }
  return stream;
}

}  // namespace hone
