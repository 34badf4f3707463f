#include "services/orchestrator/rl/batch.h"

#include <algorithm>

#include "services/orchestrator/rl/advantages.h"

namespace hone {
namespace {

void SetAdvantages(std::span<Group> groups, v1::AdvantageScale scale) {
  GroupValues rewards;
  for (const Group& group : groups) {
    std::vector<double>& row = rewards.emplace_back();
    for (const Sample& sample : group.samples) row.push_back(sample.score.reward);
  }
  const GroupValues advantages = ComputeAdvantages(rewards, scale);
  for (size_t g = 0; g < groups.size(); ++g) {
    for (size_t i = 0; i < advantages[g].size(); ++i) {
      groups[g].samples[i].advantage = advantages[g][i];
    }
  }
}

int64_t Staleness(int64_t step, const Group& group) {
  int64_t oldest = step - 1;
  for (const Sample& sample : group.samples) oldest = std::min(oldest, sample.oldest_version());
  return step - 1 - oldest;
}

std::string_view DropReason(int64_t step, const Group& group, const v1::RolloutSpec& rollout) {
  if (Staleness(step, group) > rollout.max_staleness()) return kDropStale;
  if (std::ranges::all_of(group.samples, [](const Sample& s) { return s.advantage == 0; })) {
    return kDropZeroAdvantage;
  }
  if (rollout.mask_truncated() && std::ranges::all_of(group.samples, &Sample::truncated)) {
    return kDropTruncated;
  }
  return {};
}

void AddTree(const Group& group, bool mask_truncated, v1::TokenForest& forest) {
  const int root = forest.segments_size();
  forest.add_segments()->mutable_token_ids()->Assign(group.task.token_ids.begin(),
                                                     group.task.token_ids.end());
  for (const Sample& sample : group.samples) {
    v1::Segment& segment = *forest.add_segments();
    const int length = sample.trajectory.token_ids_size();
    segment.set_parent(root);
    *segment.mutable_token_ids() = sample.trajectory.token_ids();
    *segment.mutable_logprobs() = sample.trajectory.logprobs();
    segment.mutable_advantages()->Resize(length, sample.advantage);
    segment.mutable_rl_weights()->Resize(length, mask_truncated && sample.truncated() ? 0 : 1);
  }
}

void Summarize(int64_t step, std::span<const Group> groups, v1::StepSummary& summary) {
  int64_t tokens = 0;
  int64_t truncated = 0;
  int64_t skipped = 0;
  int64_t staleness = 0;
  for (const Group& group : groups) {
    skipped += !group.drop_reason.empty();
    if (group.drop_reason != kDropStale) staleness = std::max(staleness, Staleness(step, group));
    for (const Sample& sample : group.samples) {
      tokens += sample.trajectory.token_ids_size();
      truncated += sample.truncated();
    }
  }
  const int64_t samples = SetMeanRewards(groups, summary);
  summary.set_step(step);
  summary.set_tokens(tokens);
  summary.set_truncated_fraction(static_cast<double>(truncated) / samples);
  summary.set_skipped_groups(skipped);
  summary.set_staleness(staleness);
}

}  // namespace

v1::Batch CutBatch(int64_t step, std::span<Group> groups, const v1::RunSpec& spec,
                   v1::StepSummary& summary) {
  SetAdvantages(groups, spec.advantage().scale());
  v1::Batch batch;
  batch.set_run_id(spec.name());
  batch.set_step(step);
  v1::TokenForest& forest = *batch.mutable_tokens();
  forest.set_temperature(spec.rollout().temperature());
  for (Group& group : groups) {
    group.drop_reason = DropReason(step, group, spec.rollout());
    if (group.drop_reason.empty()) AddTree(group, spec.rollout().mask_truncated(), forest);
  }
  Summarize(step, groups, summary);
  return batch;
}

}  // namespace hone
