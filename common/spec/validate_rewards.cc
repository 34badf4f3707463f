#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "common/base/printable.h"
#include "common/spec/rules.h"
#include "common/spec/scalar.h"

namespace hone {
namespace {

constexpr int kMostRewards = 64;

}  // namespace

void CheckRewards(const google::protobuf::RepeatedPtrField<v1::RewardSpec>& rewards,
                  const std::string& list_key, Rules& rules) {
  rules.Require(!rewards.empty(), list_key, " needs at least one reward, such as `- type: math`");
  rules.Require(rewards.size() <= kMostRewards, list_key, " has over ", kMostRewards, " items");
  std::set<std::string> names;
  for (int i = 0; i < rewards.size(); ++i) {
    const v1::RewardSpec& reward = rewards[i];
    const std::string key = absl::StrCat(list_key, "[", i, "]");
    rules.Require(reward.has_type(), key, ".type is required: ",
                  Expected(*v1::RewardSpec::descriptor()->FindFieldByName("type")));
    if (reward.type() == v1::REWARD_TYPE_REGEX) {
      rules.Require(!reward.pattern().empty(), key, ".pattern is required with type regex");
    } else {
      rules.Require(reward.pattern().empty(), key, ".pattern is only for type regex");
    }
    rules.PlainText(key + ".pattern", reward.pattern());
    rules.Require(std::ranges::none_of(reward.name(), absl::ascii_iscntrl), key,
                  ".name has a control character");
    rules.Require(names.insert(reward.name()).second, key, ".name ", Quoted(reward.name()),
                  " is also an earlier reward's name");
  }
}

}  // namespace hone
