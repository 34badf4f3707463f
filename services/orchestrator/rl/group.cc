#include "services/orchestrator/rl/group.h"

#include <algorithm>
#include <cmath>

#include "common/base/random.h"
#include "common/base/status.h"

namespace hone {
namespace {

int TokenBudget(const Group& group, const Sampling& sampling) {
  return std::min<int>(sampling.max_tokens, sampling.seq_len - group.task.token_ids.size());
}

}  // namespace

v1::StartGroup MakeStartGroup(const Group& group, const Sampling& sampling) {
  v1::StartGroup start;
  start.set_group_id(group.id);
  start.mutable_prompt_ids()->Assign(group.task.token_ids.begin(), group.task.token_ids.end());
  for (int i = 0; i < sampling.group_size; ++i) start.add_seeds(MixSeed(group.seed, i));
  start.set_max_tokens(TokenBudget(group, sampling));
  start.set_temperature(sampling.temperature);
  start.mutable_stop_token_ids()->Assign(sampling.stop_token_ids.begin(),
                                         sampling.stop_token_ids.end());
  return start;
}

absl::Status CheckReply(const v1::GroupFinished& reply, const Group& group,
                        const Sampling& sampling) {
  const auto refuse = [&](std::string_view fault) {
    return absl::InternalError(absl::StrCat("group ", group.id, " came back with ", fault));
  };
  if (reply.trajectories_size() != sampling.group_size) {
    return refuse("the wrong number of completions");
  }
  for (const v1::Trajectory& trajectory : reply.trajectories()) {
    const int length = trajectory.token_ids_size();
    if (length < 1 || length > TokenBudget(group, sampling)) {
      return refuse("a completion of the wrong length");
    }
    int64_t versioned = 0;
    for (const v1::VersionSpan& span : trajectory.versions()) versioned += span.tokens();
    if (trajectory.logprobs_size() != length || versioned != length) {
      return refuse("a token that lacks its log-prob or version");
    }
    if (!std::ranges::all_of(trajectory.logprobs(), [](float x) { return std::isfinite(x); })) {
      return refuse("log-probs that are not finite; if training diverged, lower optim.lr");
    }
  }
  return absl::OkStatus();
}

absl::Status ScoreReply(v1::GroupFinished reply, const Tokenizer& tokenizer, const Rewards& rewards,
                        Group& group) {
  for (v1::Trajectory& trajectory : *reply.mutable_trajectories()) {
    // The complement keeps the `random` reward apart from the sampler's numbers.
    const uint64_t seed = MixSeed(~group.seed, group.samples.size());
    Sample sample{.trajectory = std::move(trajectory)};
    std::span<const int32_t> ids(sample.trajectory.token_ids());
    // A stop token is no part of the answer, even if the tokenizer does not call it special.
    if (!sample.truncated()) ids = ids.first(ids.size() - 1);
    sample.text = tokenizer.Decode(ids);
    HONE_ASSIGN_OR_RETURN(sample.score, rewards.Evaluate(sample.text, group.task.reference, seed));
    group.samples.push_back(std::move(sample));
  }
  return absl::OkStatus();
}

}  // namespace hone
