#include "services/orchestrator/sft/fake_batch.h"

#include <algorithm>
#include <cmath>

#include "common/base/random.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

void FillSample(int length, uint64_t seed, int64_t vocab, bool supervised, v1::Segment& segment) {
  for (int i = 0; i < length; ++i)
    segment.add_token_ids(static_cast<int32_t>(MixSeed(seed, i) % vocab));
  auto& weights = supervised ? *segment.mutable_ce_weights() : *segment.mutable_rl_weights();
  weights.Add(0);
  weights.Resize(length, 1);
  if (supervised) return;
  segment.mutable_logprobs()->Resize(length, -std::log(static_cast<float>(vocab)));
  segment.mutable_advantages()->Resize(length, 2 * UniformAt(seed, length) - 1);
}

}  // namespace

DrawnBatch FakeBatch(const v1::RunSpec& spec, int64_t vocab, int64_t step) {
  const int seq_len = spec.model().seq_len();
  const int longest_short = std::max(2, seq_len / 8);
  DrawnBatch batch;
  uint64_t seed = MixSeed(spec.data().seed(), step);
  for (int row = 0; row < spec.data().fake().batch_size(); ++row) {
    for (int left = seq_len; left > 0;) {
      seed = MixSeed(seed, 0);
      int length = spec.data().fake().generate_samples()
                       ? 2 + static_cast<int>(seed % (longest_short - 1))
                       : left;
      if (left - length < 2) length = left;
      FillSample(length, ~seed, vocab, IsSupervised(spec), *batch.forest.add_segments());
      left -= length;
    }
  }
  batch.summary.set_tokens(int64_t{seq_len} * spec.data().fake().batch_size());
  return batch;
}

}  // namespace hone
