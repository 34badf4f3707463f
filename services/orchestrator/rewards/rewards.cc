#include "services/orchestrator/rewards/rewards.h"

#include "common/base/random.h"
#include "common/base/status.h"
#include "services/orchestrator/rewards/reward.h"

namespace hone {
namespace {

// A reward's message reads on from its key.
absl::Status Blame(std::string_view key, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(key, " ", status.message()));
}

}  // namespace

absl::StatusOr<Rewards> Rewards::Create(
    const google::protobuf::RepeatedPtrField<v1::RewardSpec>& specs, std::string_view key) {
  Rewards rewards;
  for (const v1::RewardSpec& spec : specs) {
    std::string term_key = absl::StrCat(key, "[", rewards.terms_.size(), "] (", spec.name(), ")");
    absl::StatusOr<std::shared_ptr<const Reward>> reward = MakeReward(spec);
    HONE_RETURN_IF_ERROR(Blame(term_key, reward.status()));
    rewards.terms_.push_back({std::move(term_key), spec.name(), spec.weight(), *std::move(reward)});
  }
  return rewards;
}

absl::Status Rewards::Check(const Reference& reference) const {
  for (const Term& term : terms_) {
    HONE_RETURN_IF_ERROR(Blame(term.key, term.reward->Check(reference)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Score> Rewards::Evaluate(std::string_view completion, const Reference& reference,
                                        uint64_t seed) const {
  HONE_RETURN_IF_ERROR(Check(reference));
  Score score;
  for (const Term& term : terms_) {
    const absl::StatusOr<double> value =
        term.reward->Evaluate(completion, reference, MixSeed(seed, score.rewards.size()));
    HONE_RETURN_IF_ERROR(Blame(term.key, value.status()));
    score.reward += term.weight * *value;
    score.rewards.emplace_back(term.name, *value);
  }
  return score;
}

}  // namespace hone
