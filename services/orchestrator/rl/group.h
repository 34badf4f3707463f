// The unit of work: one prompt, and the completions sampled from it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/text/tokenizer.h"
#include "hone/v1/workers.pb.h"
#include "services/orchestrator/data/dataset.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

struct Sample {
  v1::Trajectory trajectory;
  std::string text;
  Score score;
  double advantage = 0;

  int64_t oldest_version() const { return trajectory.versions(0).version().step(); }
  bool truncated() const { return trajectory.finish_reason() == v1::FINISH_REASON_LENGTH; }
};

struct Group {
  int64_t id = 0;
  uint64_t seed = 0;
  Task task;
  std::vector<Sample> samples;  // empty until it has been sampled
  std::string drop_reason;      // why it is left out of its batch, if it is
};

// How the groups of training, or those of evaluation, are sampled.
struct Sampling {
  int group_size = 0;
  int max_tokens = 0;
  int seq_len = 0;
  double temperature = 0;
  std::vector<int32_t> stop_token_ids;
};

v1::StartGroup MakeStartGroup(const Group& group, const Sampling& sampling);

// Refuses a reply that does not answer the group's StartGroup.
absl::Status CheckReply(const v1::GroupFinished& reply, const Group& group,
                        const Sampling& sampling);

// Decodes and scores a checked reply into the group's samples.
absl::Status ScoreReply(v1::GroupFinished reply, const Tokenizer& tokenizer, const Rewards& rewards,
                        Group& group);

// Sets `reward` and `rewards` of a StepSummary or an Evaluation, and returns the sample count.
template <typename Summary>
int64_t SetMeanRewards(std::span<const Group> groups, Summary& summary) {
  int64_t count = 0;
  double total = 0;
  for (const Group& group : groups) {
    for (const Sample& sample : group.samples) {
      ++count;
      total += sample.score.reward;
      for (const auto& [name, value] : sample.score.rewards) {
        (*summary.mutable_rewards())[name] += value;
      }
    }
  }
  summary.set_reward(total / count);
  for (auto& [name, value] : *summary.mutable_rewards()) value /= count;
  return count;
}

}  // namespace hone
