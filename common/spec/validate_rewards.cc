#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/spec/kwargs.h"
#include "common/spec/rules.h"
#include "common/spec/scalar.h"

namespace hone {
namespace {

constexpr int kMostRewards = 64;
constexpr int kLongestTimeoutSeconds = 86'400;

// The keys that only some types have. A built-in reward checks its own `kwargs`.
void CheckKeysOfType(const v1::RewardSpec& reward, const std::string& key, Rules& rules) {
  const v1::RewardType type = reward.type();
  const bool python = type == v1::REWARD_TYPE_PYTHON;
  const bool grpc = type == v1::REWARD_TYPE_GRPC;
  const auto only_for = [&](std::string_view name, bool set, bool fits, std::string_view types) {
    rules.Require(fits || !set, key, ".", name, " is only for type ", types);
  };
  only_for("pattern", !reward.pattern().empty(),
           type == v1::REWARD_TYPE_REGEX || type == v1::REWARD_TYPE_SIMILARITY,
           "regex or similarity");
  only_for("import_path", !reward.import_path().empty(), python, "python");
  only_for("address", !reward.address().empty(), grpc, "grpc");
  only_for("kwargs", KwargsText(reward.kwargs()) != "{}",
           python || grpc || type == v1::REWARD_TYPE_JSON || type == v1::REWARD_TYPE_LENGTH,
           "python, grpc, json or length");
  only_for("timeout_seconds",
           reward.timeout_seconds() != v1::RewardSpec::default_instance().timeout_seconds(),
           python || grpc, "python or grpc");

  rules.Require(type != v1::REWARD_TYPE_REGEX || !reward.pattern().empty(), key,
                ".pattern is required with type regex");
  rules.Require(!grpc || !reward.address().empty(), key,
                ".address is required with type grpc, as HOST:PORT");
  const std::string& path = reward.import_path();
  rules.Require(!python || (absl::StrContains(path, '.') && !absl::StrContains(path, '/')), key,
                ".import_path must be module.function, such as rewards.brevity for a rewards.py ",
                "beside the spec, not ", Quoted(path));
  rules.Require(reward.timeout_seconds() > 0 && reward.timeout_seconds() <= kLongestTimeoutSeconds,
                key, ".timeout_seconds must be above 0, and at most ", kLongestTimeoutSeconds);
}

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
    CheckKeysOfType(reward, key, rules);
    rules.PlainText(key + ".pattern", reward.pattern());
    rules.Require(std::ranges::none_of(reward.name(), absl::ascii_iscntrl), key,
                  ".name has a control character");
    rules.Require(names.insert(reward.name()).second, key, ".name ", Quoted(reward.name()),
                  " is also an earlier reward's name");
  }
}

}  // namespace hone
