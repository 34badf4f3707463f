#include "services/trainer/gradients.h"

#include <algorithm>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "services/trainer/activation_stack.h"
#include "services/trainer/head_pass.h"

namespace hone {
namespace {

using MicroBatches = std::span<const MicroBatch>;

// The gradient by one micro-batch's log-probs.
struct MicroLoss {
  HeadPass::ChunkGradient of_chunk;  // null if a chunk does not tell
  std::function<absl::StatusOr<Tensor>(const TokenScores&)> of_all;
  int64_t divisor = 1;
};

absl::StatusOr<Tensor> ThroughHead(const Scorer& policy, const MicroBatch& micro, Stream stream,
                                   const MicroLoss& loss) {
  HeadPass head(policy, micro, stream, loss.divisor);
  stream = {};
  HONE_ASSIGN_OR_RETURN(const Tensor grad, loss.of_all(head.Forward(loss.of_chunk)));
  return head.Backward(grad);
}

absl::Status ForwardBackward(const GradientJob& job, const MicroBatch& micro,
                             const MicroLoss& loss) {
  const Decoder& decoder = *job.policy.decoder;
  const PackedPass pass(job.policy, micro);
  ActivationStack activations(job.spec.model().ac(),
                              job.budget.RecomputedLayers(std::ssize(micro.tokens)), decoder);
  Stream stream = decoder.Embed(*pass);
  for (const DecoderLayer& layer : decoder.layers()) {
    DecoderLayer::Saved saved;
    stream = layer.Forward(stream, *pass, saved);
    activations.Push(std::move(saved));
    NoteProgress();
  }
  HONE_ASSIGN_OR_RETURN(Tensor grad, ThroughHead(job.policy, micro, std::move(stream), loss));
  for (size_t index = decoder.layers().size(); index-- > 0;) {
    const bool need_input = index > 0 || decoder.trains_embedding();
    grad = decoder.layers()[index].Backward(grad, *pass, activations.Pop(*pass), need_input);
    NoteProgress();
  }
  if (decoder.trains_embedding()) decoder.EmbedBackward(grad, *pass);
  return absl::OkStatus();
}

// The shortest runs of micro-batches whose loss can be computed apart from the others.
std::vector<MicroBatches> CutIntoParts(MicroBatches batch, const BatchLoss& loss) {
  const std::vector<int32_t>& sample_of = loss.counts().sample_of;
  std::vector<size_t> last_of(loss.counts().sample_rl.size());
  for (size_t i = 0; loss.needs_whole_samples() && i < batch.size(); ++i) {
    for (const TokenPlace place : batch[i].places) last_of[sample_of[place.segment]] = i;
  }
  std::vector<MicroBatches> parts;
  for (size_t i = 0, first = 0, last = 0; i < batch.size(); ++i) {
    for (const TokenPlace place : batch[i].places) {
      last = std::max(last, last_of[sample_of[place.segment]]);
    }
    if (last > i) continue;
    parts.push_back(batch.subspan(first, i + 1 - first));
    first = i + 1;
  }
  return parts;
}

// A sample lies in several micro-batches, so a forward pass of its own finds its log-probs first.
absl::Status TrainSplitPart(const GradientJob& job, MicroBatches part, const LossTokens& tokens,
                            BatchLoss& loss) {
  HONE_ASSIGN_OR_RETURN(Tensor rest, loss.Settle(tokens, ScoreTargets(job.policy, part)));
  for (const MicroBatch& micro : part) {
    Tensor grad = rest.slice(0, 0, std::ssize(micro.targets));
    rest = rest.slice(0, grad.size(0));
    const MicroLoss known = {
        [&](const Tensor& chunk, int64_t begin) { return grad.narrow(0, begin, chunk.size(0)); },
        [&](const TokenScores& /*scores*/) { return grad; }, loss.divisor()};
    HONE_RETURN_IF_ERROR(ForwardBackward(job, micro, known));
  }
  return absl::OkStatus();
}

absl::Status TrainPart(const GradientJob& job, MicroBatches part, BatchLoss& loss) {
  std::vector<TokenPlace> places;
  for (const MicroBatch& micro : part) {
    places.insert(places.end(), micro.places.begin(), micro.places.end());
  }
  LossTokens tokens = loss.Gather(places, job.policy.decoder->backend().device);
  if (job.reference && loss.counts().rl > 0) {
    tokens.reference_logprobs = ScoreTargets(*job.reference, part).logprobs;
  }
  if (loss.counts().ref_kl > 0) {
    if (!job.teacher) return absl::DataLossError("the batch needs a teacher, and the run has none");
    tokens.teacher_logprobs = ScoreTargets(*job.teacher, part).logprobs;
  }
  if (part.size() > 1) return TrainSplitPart(job, part, tokens, loss);

  MicroLoss own = {.of_all = [&](const TokenScores& scores) { return loss.Settle(tokens, scores); },
                   .divisor = loss.divisor()};
  if (!loss.needs_whole_samples()) {
    own.of_chunk = [&](const Tensor& logprobs, int64_t begin) {
      return loss.Gradient(tokens.Narrow(begin, logprobs.size(0)), logprobs);
    };
  }
  return ForwardBackward(job, part.front(), own);
}

}  // namespace

absl::StatusOr<v1::TrainMetrics> AccumulateGradients(const GradientJob& job,
                                                     const v1::TokenForest& forest,
                                                     std::span<const MicroBatch> batch,
                                                     TokenValues* values) {
  BatchLoss loss(forest, job.spec.loss(), job.custom, values);
  for (const MicroBatches part : CutIntoParts(batch, loss)) {
    HONE_RETURN_IF_ERROR(TrainPart(job, part, loss));
  }
  v1::TrainMetrics metrics = loss.Metrics();
  metrics.set_micro_batches(static_cast<int32_t>(batch.size()));
  return metrics;
}

}  // namespace hone
