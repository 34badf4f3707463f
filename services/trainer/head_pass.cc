#include "services/trainer/head_pass.h"

#include "common/base/progress.h"

namespace hone {

HeadPass::HeadPass(const Scorer& scorer, const MicroBatch& micro, const Stream& stream,
                   int64_t divisor)
    : backend_(scorer.decoder->backend()),
      head_(scorer.decoder->head()),
      temperature_(scorer.temperature),
      chunk_(scorer.ChunkOf(micro)),
      divisor_(divisor),
      stream_rows_(stream.residual.size(0)),
      rows_(ToDevice(micro.predicting_rows, backend_.device)),
      targets_(ToDevice(micro.targets, backend_.device)),
      input_(head_.Norm(stream, rows_)),
      normed_slope_(at::empty_like(input_.normed)) {}

TokenScores HeadPass::ScoreChunk(int64_t begin) const {
  NoteProgress();
  return backend_.kernels->ScoreTokens(head_.Logits(Chunk(input_.normed, begin)),
                                       Chunk(targets_, begin), temperature_, backend_.dtype);
}

TokenScores HeadPass::Forward(const ChunkGradient& early) {
  std::vector<Tensor> logprobs;
  std::vector<Tensor> entropies;
  std::vector<Tensor> slope_scales;
  for (int64_t begin = 0; begin < rows_.size(0); begin += chunk_) {
    const TokenScores scores = ScoreChunk(begin);
    head_.SlopeOfNormed(scores.slope, Chunk(normed_slope_, begin));
    logprobs.push_back(scores.logprobs);
    entropies.push_back(scores.entropy);
    slope_scales.push_back(scores.slope_scale / divisor_);
    if (!head_.trainable()) continue;
    if (early) {
      head_.AddWeightGradient(scores.slope, early(scores.logprobs, begin) * slope_scales.back(),
                              Chunk(input_.normed, begin));
    } else if (begin + chunk_ >= rows_.size(0)) {
      last_slope_ = scores.slope;
    }
  }
  slope_scales_ = at::cat(slope_scales);
  return {at::cat(logprobs), at::cat(entropies)};
}

Tensor HeadPass::Backward(const Tensor& grad) {
  const Tensor scale = grad * slope_scales_;
  if (last_slope_.defined()) {
    for (int64_t begin = (rows_.size(0) - 1) / chunk_ * chunk_; begin >= 0; begin -= chunk_) {
      const Tensor slope =
          last_slope_.defined() ? std::exchange(last_slope_, Tensor()) : ScoreChunk(begin).slope;
      head_.AddWeightGradient(slope, Chunk(scale, begin), Chunk(input_.normed, begin));
    }
  }
  const Tensor of_rows = head_.NormBackward(normed_slope_, scale, input_).to(at::kFloat);
  // A prompt's last row gets a term from every completion, so these add up in fp32.
  return at::zeros({stream_rows_, of_rows.size(1)}, of_rows.options())
      .index_add_(0, rows_, of_rows)
      .to(backend_.dtype);
}

}  // namespace hone
