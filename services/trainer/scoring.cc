#include "services/trainer/scoring.h"

#include "common/base/progress.h"

namespace hone {
namespace {

// Calls visit(place, log-prob) for each trained token.
template <typename Visit>
void ForEachScore(const Scorer& scorer, std::span<const MicroBatch> batch, const Visit& visit) {
  if (batch.empty()) return;
  const Tensor logprobs = ScoreTargets(scorer, batch).logprobs.cpu();
  const float* next = logprobs.data_ptr<float>();
  for (const MicroBatch& micro : batch) {
    for (const TokenPlace place : micro.places) visit(place, *next++);
  }
}

}  // namespace

PackedPass::PackedPass(const Scorer& scorer, const MicroBatch& micro)
    : pass_(scorer.decoder->BeginPass(micro.tokens, micro.positions, scorer.adapter)) {
  const Backend& backend = scorer.decoder->backend();
  pass_.packed = backend.kernels->PlanPacked(micro.segments, scorer.decoder->attention_shape());
  if (scorer.dropout == 0) return;
  pass_.adapters.front().dropout =
      &dropout_.emplace(scorer.dropout, scorer.dropout_seed, micro.row_keys, backend.device);
}

TokenScores ScoreTargets(const Scorer& scorer, std::span<const MicroBatch> batch) {
  const Backend& backend = scorer.decoder->backend();
  const LmHead& head = scorer.decoder->head();
  std::vector<Tensor> logprobs;
  std::vector<Tensor> entropies;
  for (const MicroBatch& micro : batch) {
    const Tensor rows = ToDevice(micro.predicting_rows, backend.device);
    const Tensor targets = ToDevice(micro.targets, backend.device);
    const Tensor normed = head.Norm(scorer.decoder->Infer(*PackedPass(scorer, micro)), rows).normed;
    const int64_t size = scorer.ChunkOf(micro);
    for (int64_t begin = 0; begin < rows.size(0); begin += size) {
      const auto chunk = [&](const Tensor& x) { return x.slice(0, begin, begin + size); };
      const TokenScores scores = backend.kernels->ScoreTokens(
          head.Logits(chunk(normed)), chunk(targets), scorer.temperature, /*slope_type=*/{});
      logprobs.push_back(scores.logprobs);
      entropies.push_back(scores.entropy);
      NoteProgress();
    }
  }
  return {at::cat(logprobs), at::cat(entropies)};
}

v1::BatchEvaluated MeasureLoss(const Scorer& scorer, const v1::TokenForest& forest,
                               std::span<const MicroBatch> batch) {
  double sum = 0;
  int64_t tokens = 0;
  ForEachScore(scorer, batch, [&](TokenPlace place, float logprob) {
    const float weight = ValueAt(forest.segments(place.segment).ce_weights(), place.index);
    if (weight == 0) return;
    sum -= weight * logprob;
    ++tokens;
  });
  v1::BatchEvaluated result;
  result.set_tokens(tokens);
  result.set_loss(sum / static_cast<double>(std::max<int64_t>(tokens, 1)));
  return result;
}

std::vector<float> RescoreForest(const Scorer& scorer, const v1::TokenForest& forest,
                                 std::span<const MicroBatch> batch) {
  std::vector<float> logprobs;
  std::vector<size_t> starts;
  for (const v1::Segment& segment : forest.segments()) {
    starts.push_back(logprobs.size());
    logprobs.insert(logprobs.end(), segment.logprobs().begin(), segment.logprobs().end());
  }
  ForEachScore(scorer, batch, [&](TokenPlace place, float logprob) {
    if (forest.segments(place.segment).logprobs().empty()) return;
    logprobs[starts[place.segment] + place.index] = logprob;
  });
  return logprobs;
}

}  // namespace hone
