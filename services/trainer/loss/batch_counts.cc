#include "services/trainer/loss/batch_counts.h"

#include <algorithm>
#include <map>

namespace hone {
namespace {

int64_t Members(const google::protobuf::RepeatedField<float>& weights) {
  return weights.size() - std::ranges::count(weights, 0.0F);
}

}  // namespace

BatchCounts::BatchCounts(const v1::TokenForest& forest) {
  std::map<int32_t, int32_t> numbered;
  for (const v1::Segment& segment : forest.segments()) {
    const auto next = static_cast<int32_t>(sample_rl.size());
    const int32_t sample =
        segment.has_sample() ? numbered.emplace(segment.sample(), next).first->second : next;
    if (sample == next) sample_rl.push_back(0);
    sample_of.push_back(sample);
    const int64_t own = Members(segment.rl_weights());
    sample_rl[sample] += own;
    rl += own;
    ce += Members(segment.ce_weights());
    ref_kl += Members(segment.ref_kl_weights());
  }
  rl_samples = std::ssize(sample_rl) - std::ranges::count(sample_rl, 0);
}

std::vector<bool> IdleSegments(const v1::TokenForest& forest, const v1::RunSpec& spec) {
  std::vector<bool> idle(forest.segments_size());
  const v1::LossSpec& loss = spec.loss();
  if (loss.type() != v1::LOSS_TYPE_CLIP || loss.reference_kl() > 0) return idle;
  const BatchCounts counts(forest);
  std::vector<bool> needed(counts.sample_rl.size());
  for (int i = 0; i < forest.segments_size(); ++i) {
    const v1::Segment& segment = forest.segments(i);
    if (Members(segment.advantages()) > 0 || Members(segment.ce_weights()) > 0 ||
        Members(segment.ref_kl_weights()) > 0) {
      needed[counts.sample_of[i]] = true;
    }
  }
  for (int i = 0; i < forest.segments_size(); ++i) idle[i] = !needed[counts.sample_of[i]];
  return idle;
}

}  // namespace hone
