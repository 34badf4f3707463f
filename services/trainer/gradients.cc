#include "services/trainer/gradients.h"

#include <algorithm>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "services/trainer/activation_stack.h"
#include "services/trainer/batch_routing.h"
#include "services/trainer/head_pass.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

using MicroBatches = std::span<const MicroBatch>;

// The gradient by one micro-batch's log-probs.
struct MicroLoss {
  // Given the rank's share, it gives null if a chunk does not tell.
  std::function<HeadPass::ChunkGradient(const ContextShare&)> of_chunks;
  std::function<absl::StatusOr<Tensor>(const TokenScores&)> of_all;
  int64_t divisor = 1;
};

// What forward passes found before any is trained, for the tokens that are still to be.
struct Foreseen {
  Tensor reference_logprobs;
  Tensor teacher_logprobs;
  TokenScores split;  // the policy's, in parts of several micro-batches
};

Tensor TakeFirst(Tensor& rest, int64_t count) {
  if (!rest.defined()) return {};
  return std::exchange(rest, rest.slice(0, count)).slice(0, 0, count);
}

absl::StatusOr<Tensor> ThroughHead(const Scorer& policy, const ContextShare& share, Stream stream,
                                   const MicroLoss& loss) {
  HeadPass head(policy, share.micro(), stream, loss.divisor);
  stream = {};
  HONE_ASSIGN_OR_RETURN(const Tensor grad,
                        loss.of_all(share.Gather(head.Forward(loss.of_chunks(share)))));
  return head.Backward(share.Own(grad));
}

absl::Status ForwardBackward(const GradientJob& job, const MicroBatch& micro, const MicroLoss& loss,
                             Lockstep& lockstep) {
  const Decoder& decoder = *job.policy.decoder;
  const PackedPass pass(job.policy, micro, job.loads);
  ActivationStack activations(job.spec.model().ac(),
                              job.budget.RecomputedLayers((*pass).tokens.size(0)), decoder);
  lockstep.Next();
  Stream stream = decoder.Embed(*pass);
  for (const DecoderLayer& layer : decoder.layers()) {
    lockstep.Next(stream);
    DecoderLayer::Saved saved;
    stream = layer.Forward(stream, *pass, saved);
    activations.Push(std::move(saved));
    NoteProgress();
  }
  HONE_ASSIGN_OR_RETURN(Tensor grad,
                        ThroughHead(job.policy, pass.share(), std::move(stream), loss));
  for (size_t index = decoder.layers().size(); index-- > 0;) {
    lockstep.Next();
    const bool need_input = index > 0 || decoder.TrainsInputs(*pass);
    grad = decoder.layers()[index].Backward(grad, *pass, activations.Pop(*pass), need_input);
    NoteProgress();
  }
  if (decoder.TrainsInputs(*pass)) decoder.EmbedBackward(grad, *pass);
  return absl::OkStatus();
}

// A sample lies in several micro-batches, so `rest` is from a forward pass of its own.
absl::Status TrainSplitPart(const GradientJob& job, MicroBatches part, Tensor rest, int64_t divisor,
                            Lockstep& lockstep) {
  for (const MicroBatch& micro : part) {
    Tensor grad = TakeFirst(rest, std::ssize(micro.targets));
    const auto of_chunks = [&](const ContextShare& share) {
      return [own = share.Own(grad)](const Tensor& chunk, int64_t begin) {
        return own.narrow(0, begin, chunk.size(0));
      };
    };
    const MicroLoss known = {of_chunks, [&](const TokenScores& /*scores*/) { return grad; },
                             divisor};
    HONE_RETURN_IF_ERROR(ForwardBackward(job, micro, known, lockstep));
  }
  return absl::OkStatus();
}

HeadPass::ChunkGradient ChunksOf(const BatchLoss& loss, const LossTokens& tokens,
                                 const ContextShare& share) {
  if (loss.needs_whole_samples()) return nullptr;
  if (share.micro().places.empty()) {
    return [](const Tensor& filler, int64_t /*begin*/) { return at::zeros_like(filler); };
  }
  return [&loss, own = tokens.Map([&](const Tensor& x) { return share.Own(x); })](
             const Tensor& logprobs, int64_t begin) {
    const auto chunk = [&](const Tensor& x) { return x.narrow(0, begin, logprobs.size(0)); };
    return loss.Gradient(own.Map(chunk), logprobs);
  };
}

absl::Status TrainPart(const GradientJob& job, MicroBatches part, BatchLoss& loss,
                       Foreseen& foreseen, Lockstep& lockstep) {
  std::vector<TokenPlace> places;
  for (const MicroBatch& micro : part) {
    places.insert(places.end(), micro.places.begin(), micro.places.end());
  }
  const int64_t count = std::ssize(places);
  LossTokens tokens = loss.Gather(places, job.policy.decoder->backend().device);
  tokens.reference_logprobs = TakeFirst(foreseen.reference_logprobs, count);
  tokens.teacher_logprobs = TakeFirst(foreseen.teacher_logprobs, count);
  if (part.size() > 1) {
    const TokenScores scores = {TakeFirst(foreseen.split.logprobs, count),
                                TakeFirst(foreseen.split.entropy, count)};
    HONE_ASSIGN_OR_RETURN(Tensor grad, loss.Settle(tokens, scores));
    return TrainSplitPart(job, part, std::move(grad), loss.divisor(), lockstep);
  }
  const MicroLoss own = {[&](const ContextShare& share) { return ChunksOf(loss, tokens, share); },
                         [&](const TokenScores& scores) { return loss.Settle(tokens, scores); },
                         loss.divisor()};
  return ForwardBackward(job, part.front(), own, lockstep);
}

// One model after another, so that all ranks gather the same one.
absl::StatusOr<Foreseen> Foresee(const GradientJob& job, MicroBatches batch,
                                 std::span<const MicroBatches> parts, const BatchLoss& loss) {
  Foreseen foreseen;
  if (job.reference && loss.counts().rl > 0) {
    foreseen.reference_logprobs = ScoreTargets(*job.reference, batch).logprobs;
  }
  if (loss.counts().ref_kl > 0) {
    if (!job.teacher) return absl::DataLossError("the batch needs a teacher, and the run has none");
    foreseen.teacher_logprobs = ScoreTargets(*job.teacher, batch).logprobs;
  }
  if (!loss.needs_whole_samples()) return foreseen;
  std::vector<MicroBatch> split;
  for (const MicroBatches part : parts) {
    if (part.size() > 1) split.insert(split.end(), part.begin(), part.end());
  }
  foreseen.split = ScoreTargets(job.policy, split);
  return foreseen;
}

}  // namespace

absl::StatusOr<v1::TrainMetrics> AccumulateGradients(GradientJob job, const v1::TokenForest& forest,
                                                     std::span<const MicroBatch> batch,
                                                     TokenValues* values) {
  const Decoder& decoder = *job.policy.decoder;
  if (const ModelConfig& model = decoder.config(); model.RoutedPerToken() > 0) {
    job.loads = at::zeros({model.ExpertLayers(model.layers), model.experts->count},
                          decoder.backend().options().dtype(at::kLong));
  }
  BatchLoss loss(forest, job.spec.loss(), job.custom, values);
  const std::vector<MicroBatches> parts =
      CutIntoParts(batch, loss.counts(), loss.needs_whole_samples());
  HONE_ASSIGN_OR_RETURN(Foreseen foreseen, Foresee(job, batch, parts, loss));
  const auto train = [&](Lockstep& lockstep) {
    for (const MicroBatches part : parts) {
      HONE_RETURN_IF_ERROR(TrainPart(job, part, loss, foreseen, lockstep));
    }
    return absl::OkStatus();
  };
  HONE_RETURN_IF_ERROR(job.policy.InLockstep(batch.size(), /*backward=*/true, train));

  NamedSums own = loss.Sums();
  own["micro_batches"] = static_cast<double>(batch.size());
  NamedSums sums =
      SumByName(*job.policy.parallel.mesh.all, job.policy.reports() ? own : NamedSums());
  v1::TrainMetrics metrics = loss.Metrics(sums);
  metrics.set_micro_batches(static_cast<int32_t>(sums["micro_batches"]));
  if (job.loads.defined()) AddLoadMetrics(job.loads, *job.policy.parallel.mesh.all, metrics);
  return metrics;
}

}  // namespace hone
