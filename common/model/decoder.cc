#include "common/model/decoder.h"

#include "common/base/status.h"

namespace hone {

LmHead::LmHead(const Kernels* kernels, RmsNorm norm, std::shared_ptr<Projection> projection,
               int64_t vocab)
    : kernels_(kernels),
      norm_(std::move(norm)),
      projection_(std::move(projection)),
      vocab_(vocab) {}

LmHead::Output LmHead::Forward(const Stream& stream, const Tensor& rows) const {
  const auto select = [&](const Tensor& x) { return rows.defined() ? x.index_select(0, rows) : x; };
  const Normed input = kernels_->AddRmsNorm(select(stream.residual), select(stream.delta), norm_);
  const Tensor logits =
      at::empty({input.normed.size(0), vocab_}, input.normed.options().dtype(at::kFloat));
  projection_->matrix->Apply(input.normed, logits, {});
  return {input, logits};
}

Tensor LmHead::Backward(const Tensor& grad_logits, const Normed& input) const {
  if (projection_->grad.defined()) {
    kernels_->MatMul(grad_logits.t(), input.normed, projection_->grad, {.accumulate = true});
  }
  const Tensor grad_normed = at::empty_like(input.normed);
  projection_->matrix->ApplyTransposed(grad_logits, grad_normed, {});
  return kernels_->AddRmsNormBackward(grad_normed, /*grad_sum=*/{}, input.sum, norm_);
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
  const Tensor angles = at::outer(ToDevice(positions, backend_.device), inverse_frequencies_);
  const float factor = config_.rope.attention_factor;
  Pass pass = {.tokens = ToDevice(tokens, backend_.device),
               .rotation = {angles.cos() * factor, angles.sin() * factor}};
  if (adapter != nullptr) pass.adapters = {{0, static_cast<int64_t>(tokens.size()), adapter}};
  return pass;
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
