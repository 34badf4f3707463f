#include "services/trainer/gradients.h"

#include "services/trainer/activation_stack.h"
#include "services/trainer/loss/policy_loss.h"

namespace hone {
namespace {

// The sums stay on the device until the batch ends, so that the host never waits for it.
enum Sum { kLoss, kEntropy, kMismatchKl, kDropped, kSumCount };

// A micro-batch's trained tokens, on the device.
class TrainedTokens {
 public:
  TrainedTokens(const GradientJob& job, const MicroBatch& micro)
      : rows(ToDevice(micro.predicting_rows, job.decoder.backend().device)),
        targets(ToDevice(micro.targets, rows.device())),
        chunk(job.spec.model().fused_lm_head_token_chunk_size()),
        spec_(job.spec.loss()),
        weights_(ToDevice(micro.weights, rows.device())) {
    if (chunk == 0) chunk = rows.size(0);
    if (micro.sampler_logprobs.empty()) return;
    sampler_logprobs_ = ToDevice(micro.sampler_logprobs, rows.device());
    advantages_ = ToDevice(micro.advantages, rows.device());
  }

  // Of the tokens from `begin` on that `logprobs` are for.
  PolicyTerms Loss(const Tensor& logprobs, int64_t begin) const {
    const auto part = [&](const Tensor& x) { return x.narrow(0, begin, logprobs.size(0)); };
    if (sampler_logprobs_.defined()) {
      return PolicyLoss({logprobs, part(sampler_logprobs_), part(advantages_), part(weights_)},
                        spec_);
    }
    const Tensor grad = -part(weights_);
    const Tensor none = at::zeros_like(grad);
    return {.loss = grad * logprobs, .grad = grad, .mismatch_kl = none, .dropped = none};
  }

  Tensor rows;
  Tensor targets;
  int64_t chunk;  // the tokens whose logits exist at once

 private:
  const v1::LossSpec& spec_;
  Tensor weights_;
  Tensor sampler_logprobs_;
  Tensor advantages_;
};

// The head, the loss and their backward pass. Returns the gradient of the stream.
Tensor ThroughHead(const GradientJob& job, const MicroBatch& micro, const Stream& stream,
                   int64_t batch_tokens, const Tensor& sums) {
  const Backend& backend = job.decoder.backend();
  const LmHead& head = job.decoder.head();
  const TrainedTokens tokens(job, micro);
  const Normed input = head.Norm(stream, tokens.rows);
  const Tensor normed_slope = at::empty_like(input.normed);
  std::vector<Tensor> logprobs;
  std::vector<Tensor> entropies;
  std::vector<Tensor> slope_scales;
  for (int64_t begin = 0; begin < tokens.rows.size(0); begin += tokens.chunk) {
    const auto chunk = [&](const Tensor& x) { return x.slice(0, begin, begin + tokens.chunk); };
    const TokenScores scores = backend.kernels->ScoreTokens(
        head.Logits(chunk(input.normed)), chunk(tokens.targets), job.temperature, backend.dtype);
    head.SlopeOfNormed(scores.slope, chunk(normed_slope));
    logprobs.push_back(scores.logprobs);
    entropies.push_back(scores.entropy);
    slope_scales.push_back(scores.slope_scale / batch_tokens);
    if (!head.trainable()) continue;
    head.AddWeightGradient(scores.slope,
                           tokens.Loss(scores.logprobs, begin).grad * slope_scales.back(),
                           chunk(input.normed));
  }

  const PolicyTerms terms = tokens.Loss(at::cat(logprobs), 0);
  sums.add_(at::stack({terms.loss, at::cat(entropies), terms.mismatch_kl, terms.dropped})
                .sum(1, /*keepdim=*/false, at::kDouble));
  const Tensor grad = head.NormBackward(normed_slope, terms.grad * at::cat(slope_scales), input);
  // A prompt's last row gets a term from every completion, so these add up in fp32.
  return at::zeros_like(stream.residual, at::kFloat)
      .index_add_(0, tokens.rows, grad.to(at::kFloat))
      .to(backend.dtype);
}

Pass BeginPass(const GradientJob& job, const MicroBatch& micro) {
  const Decoder& decoder = job.decoder;
  Pass pass = decoder.BeginPass(micro.tokens, micro.positions, job.adapter);
  pass.packed = decoder.backend().kernels->PlanPacked(micro.segments, decoder.attention_shape());
  return pass;
}

void ForwardBackward(const GradientJob& job, const MicroBatch& micro, int64_t batch_tokens,
                     const Tensor& sums) {
  const Decoder& decoder = job.decoder;
  Pass pass = BeginPass(job, micro);
  std::optional<Dropout> dropout;
  if (job.dropout > 0) {
    pass.adapters.front().dropout =
        &dropout.emplace(job.dropout, job.dropout_seed, micro.row_keys, decoder.backend().device);
  }

  ActivationStack activations(job.spec.model().ac(),
                              job.budget.RecomputedLayers(std::ssize(micro.tokens)), decoder);
  Stream stream = decoder.Embed(pass);
  for (const DecoderLayer& layer : decoder.layers()) {
    DecoderLayer::Saved saved;
    stream = layer.Forward(stream, pass, saved);
    activations.Push(std::move(saved));
  }
  Tensor grad = ThroughHead(job, micro, std::exchange(stream, {}), batch_tokens, sums);
  for (size_t index = decoder.layers().size(); index-- > 0;) {
    const bool need_input = index > 0 || decoder.trains_embedding();
    grad = decoder.layers()[index].Backward(grad, pass, activations.Pop(pass), need_input);
  }
  if (decoder.trains_embedding()) decoder.EmbedBackward(grad, pass);
}

int64_t CountTargets(std::span<const MicroBatch> batch) {
  int64_t tokens = 0;
  for (const MicroBatch& micro : batch) tokens += std::ssize(micro.targets);
  return tokens;
}

}  // namespace

v1::TrainMetrics AccumulateGradients(const GradientJob& job, std::span<const MicroBatch> batch) {
  const int64_t tokens = CountTargets(batch);
  const Tensor sums = at::zeros({kSumCount}, job.decoder.backend().options().dtype(at::kDouble));
  for (const MicroBatch& micro : batch) ForwardBackward(job, micro, tokens, sums);

  const Tensor means = sums.cpu() / std::max<int64_t>(tokens, 1);
  const auto mean = means.accessor<double, 1>();
  v1::TrainMetrics metrics;
  metrics.set_loss(mean[kLoss]);
  metrics.set_entropy(mean[kEntropy]);
  metrics.set_mismatch_kl(mean[kMismatchKl]);
  metrics.set_masked_fraction(mean[kDropped]);
  metrics.set_trained_tokens(tokens);
  metrics.set_micro_batches(static_cast<int32_t>(batch.size()));
  return metrics;
}

v1::BatchEvaluated MeasureLoss(const GradientJob& job, std::span<const MicroBatch> batch) {
  const Backend& backend = job.decoder.backend();
  const LmHead& head = job.decoder.head();
  const Tensor sum = at::zeros({}, backend.options().dtype(at::kDouble));
  for (const MicroBatch& micro : batch) {
    const TrainedTokens tokens(job, micro);
    const Tensor normed = head.Norm(job.decoder.Infer(BeginPass(job, micro)), tokens.rows).normed;
    for (int64_t begin = 0; begin < normed.size(0); begin += tokens.chunk) {
      const auto chunk = [&](const Tensor& x) { return x.slice(0, begin, begin + tokens.chunk); };
      const TokenScores scores = backend.kernels->ScoreTokens(
          head.Logits(chunk(normed)), chunk(tokens.targets), job.temperature, /*slope_type=*/{});
      sum.add_(tokens.Loss(scores.logprobs, begin).loss.sum(at::kDouble));
    }
  }
  v1::BatchEvaluated result;
  result.set_tokens(CountTargets(batch));
  result.set_loss(sum.item<double>() / std::max<int64_t>(result.tokens(), 1));
  return result;
}

}  // namespace hone
