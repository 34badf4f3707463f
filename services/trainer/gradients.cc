#include "services/trainer/gradients.h"

#include "services/trainer/loss/policy_loss.h"

namespace hone {
namespace {

// The sums stay on the device until the batch ends, so that the host never waits for it.
enum Sum { kLoss, kEntropy, kMismatchKl, kDropped, kSumCount };

// The head, the loss and their backward pass. The logits exist for one chunk of tokens at a time.
// Returns the gradient of the stream.
Tensor ThroughHead(const GradientJob& job, const MicroBatch& micro, const Stream& stream,
                   int64_t batch_tokens, const Tensor& sums) {
  const Backend& backend = job.decoder.backend();
  const LmHead& head = job.decoder.head();
  const Tensor rows = ToDevice(micro.predicting_rows, backend.device);
  const Tensor targets = ToDevice(micro.targets, backend.device);
  const Tensor sampler_logprobs = ToDevice(micro.sampler_logprobs, backend.device);
  const Tensor advantages = ToDevice(micro.advantages, backend.device);
  const Tensor weights = ToDevice(micro.weights, backend.device);

  const Normed input = head.Norm(stream, rows);
  const Tensor normed_slope = at::empty_like(input.normed);
  std::vector<Tensor> logprobs;
  std::vector<Tensor> entropies;
  std::vector<Tensor> slope_scales;
  const int64_t chunk_size = job.spec.model().fused_lm_head_token_chunk_size();
  const int64_t step = chunk_size > 0 ? chunk_size : rows.size(0);
  for (int64_t begin = 0; begin < rows.size(0); begin += step) {
    const auto chunk = [&](const Tensor& x) { return x.slice(0, begin, begin + step); };
    const TokenScores scores = backend.kernels->ScoreTokens(
        head.Logits(chunk(input.normed)), chunk(targets), job.temperature, backend.dtype);
    head.SlopeOfNormed(scores.slope, chunk(normed_slope));
    logprobs.push_back(scores.logprobs);
    entropies.push_back(scores.entropy);
    slope_scales.push_back(scores.slope_scale / batch_tokens);
    if (!head.trainable()) continue;
    const PolicyTerms terms =
        PolicyLoss({scores.logprobs, chunk(sampler_logprobs), chunk(advantages), chunk(weights)},
                   job.spec.loss());
    head.AddWeightGradient(scores.slope, terms.grad * slope_scales.back(), chunk(input.normed));
  }

  const PolicyTerms terms =
      PolicyLoss({at::cat(logprobs), sampler_logprobs, advantages, weights}, job.spec.loss());
  sums.add_(at::stack({terms.loss, at::cat(entropies), terms.mismatch_kl, terms.dropped})
                .sum(1, /*keepdim=*/false, at::kDouble));
  const Tensor grad = head.NormBackward(normed_slope, terms.grad * at::cat(slope_scales), input);
  // A prompt's last row gets a term from every completion, so these add up in fp32.
  return at::zeros_like(stream.residual, at::kFloat)
      .index_add_(0, rows, grad.to(at::kFloat))
      .to(backend.dtype);
}

void ForwardBackward(const GradientJob& job, const MicroBatch& micro, int64_t batch_tokens,
                     const Tensor& sums) {
  const Decoder& decoder = job.decoder;
  Pass pass = decoder.BeginPass(micro.tokens, micro.positions, job.adapter);
  pass.packed = decoder.backend().kernels->PlanPacked(micro.segments, decoder.attention_shape());

  std::vector<DecoderLayer::Saved> saved;
  Stream stream = decoder.Embed(pass);
  for (const DecoderLayer& layer : decoder.layers()) {
    stream = layer.Forward(stream, pass, saved.emplace_back());
  }
  Tensor grad = ThroughHead(job, micro, stream, batch_tokens, sums);
  for (; !saved.empty(); saved.pop_back()) {
    const size_t index = saved.size() - 1;
    const bool need_input = index > 0 || decoder.trainable();
    grad = decoder.layers()[index].Backward(grad, pass, saved.back(), need_input);
  }
  if (decoder.trainable()) decoder.EmbedBackward(grad, pass);
}

}  // namespace

v1::TrainMetrics AccumulateGradients(const GradientJob& job, std::span<const MicroBatch> batch) {
  int64_t tokens = 0;
  for (const MicroBatch& micro : batch) tokens += std::ssize(micro.targets);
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

}  // namespace hone
