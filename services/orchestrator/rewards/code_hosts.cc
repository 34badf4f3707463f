#include "services/orchestrator/rewards/code_hosts.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/python/code_channel.h"
#include "common/python/python_pool.h"
#include "common/spec/kwargs.h"

namespace hone {
namespace {

// The run stops when this many groups in a row have failed whole.
constexpr int64_t kGroupsAtFirst = 8;
constexpr int64_t kGroupsLater = 64;

// An id is empty for what has no code.
std::string Id(const v1::RewardSpec& reward) {
  const std::string kwargs = KwargsText(reward.kwargs());
  if (reward.type() == v1::REWARD_TYPE_PYTHON)
    return absl::StrCat("python\n", reward.import_path(), "\n", kwargs);
  if (reward.type() != v1::REWARD_TYPE_GRPC) return "";
  return absl::StrCat("grpc\n", reward.address(), "\n", reward.name(), "\n", kwargs);
}

std::string Id(const v1::EnvironmentSpec& environment) {
  if (environment.import_path().empty() && environment.address().empty() &&
      environment.tools().empty())
    return "";
  return absl::StrCat("environment\n", environment.name(), "\n", environment.address(), "\n",
                      environment.import_path(), "\n", absl::StrJoin(environment.tools(), " "),
                      "\n", KwargsText(environment.kwargs()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<CodeHosts>> CodeHosts::Start(const v1::RunSpec& spec,
                                                            bool foreground, Warn warn) {
  auto hosts = std::make_unique<CodeHosts>();
  hosts->foreground_ = foreground;
  hosts->warn_ = warn ? std::move(warn) : [](const std::string&) {};
  const int64_t groups = int64_t{spec.max_steps()} * spec.rollout().prompts_per_step();
  hosts->first_groups_ = groups > 0 ? std::min(groups, kGroupsAtFirst) : kGroupsAtFirst;

  // Environments have processes of their own, so that no reward can hold up or lose an episode.
  const int most = foreground ? 1 : std::max(1, spec.python().max_workers());
  Plan rewards, environments, loss;
  HONE_RETURN_IF_ERROR(hosts->AddRewards(spec.rewards(), "rewards", rewards));
  HONE_RETURN_IF_ERROR(hosts->AddRewards(spec.eval().rewards(), "eval.rewards", rewards));
  for (int i = 0; i < spec.environments_size(); ++i) {
    const std::string key = absl::StrCat("environments[", i, "]");
    HONE_RETURN_IF_ERROR(
        hosts->AddRewards(spec.environments(i).rewards(), key + ".rewards", rewards));
    HONE_RETURN_IF_ERROR(hosts->AddEnvironment(spec.environments(i), key,
                                               spec.rollout().group_size(),
                                               foreground ? rewards : environments));
  }
  environments.max_workers = rewards.code.empty() ? most : std::max(1, most / 2);
  rewards.max_workers = environments.code.empty() ? most : most - most / 2;
  if (!spec.loss().import_path().empty()) {
    loss.code = {LossCode(spec.loss())};
    loss.ids[loss.code[0].key] = "";
  }
  HONE_RETURN_IF_ERROR(hosts->StartPools(spec, {rewards, environments, loss}));
  return hosts;
}

absl::Status CodeHosts::AddRewards(
    const google::protobuf::RepeatedPtrField<v1::RewardSpec>& rewards, const std::string& list_key,
    Plan& plan) {
  for (int i = 0; i < rewards.size(); ++i) {
    const v1::RewardSpec& reward = rewards[i];
    const bool python = reward.address().empty();
    const PythonCode code = {
        .key = absl::StrCat(list_key, "[", i, python ? "].import_path" : "].address"),
        .kind = "reward",
        .name = python ? reward.import_path() : reward.name(),
        .import_path = reward.import_path(),
        .kwargs = KwargsText(reward.kwargs())};
    HONE_RETURN_IF_ERROR(Add(Id(reward), code, reward.address(), /*attempts=*/1, plan));
  }
  return absl::OkStatus();
}

absl::Status CodeHosts::AddEnvironment(const v1::EnvironmentSpec& environment,
                                       const std::string& key, int group_size, Plan& plan) {
  const bool python = environment.address().empty();
  if (!python && !environment.tools().empty()) {
    return BadInput(key, ".tools cannot be used with ", key,
                    ".address; have the server offer them");
  }
  const char* setting = !python                             ? ".address"
                        : environment.import_path().empty() ? ".tools"
                                                            : ".import_path";
  const PythonCode code = {.key = key + setting,
                           .kind = "environment",
                           .name = python ? key : environment.name(),
                           .import_path = environment.import_path(),
                           .tools = {environment.tools().begin(), environment.tools().end()},
                           .kwargs = KwargsText(environment.kwargs())};
  return Add(Id(environment), code, environment.address(), group_size, plan);
}

absl::Status CodeHosts::Add(const std::string& id, PythonCode code, const std::string& address,
                            int attempts, Plan& plan) {
  if (id.empty() || code_.contains(id)) return absl::OkStatus();
  HostedCode& hosted = code_[id];
  hosted.callee.set_name(code.name);
  hosted.callee.set_kwargs_json(code.kwargs);
  hosted.failures = NewFailureLog(attempts);
  if (address.empty()) {
    plan.ids[code.key] = id;
    plan.code.push_back(std::move(code));
    return absl::OkStatus();
  }
  absl::StatusOr<std::unique_ptr<CodeHost>> server = DialCodeHost(address);
  HONE_RETURN_IF_ERROR(WithContext(server.status(), code.key));
  hosted.host = hosts_.emplace_back(*std::move(server)).get();
  return absl::OkStatus();
}

absl::Status CodeHosts::StartPools(const v1::RunSpec& spec, const std::vector<Plan>& plans) {
  std::vector<std::unique_ptr<PythonPool>> pools(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].code.empty()) continue;
    HONE_ASSIGN_OR_RETURN(pools[i], PythonPool::Start(spec, {plans[i].code, plans[i].max_workers,
                                                             foreground_, warn_}));
  }
  for (size_t i = 0; i < plans.size(); ++i) {
    if (pools[i] == nullptr) continue;
    HONE_RETURN_IF_ERROR(pools[i]->AwaitImports());
    for (const auto& [key, id] : plans[i].ids) {
      fingerprints_[key] = pools[i]->Traits(key).fingerprint;
      if (id.empty()) continue;
      code_.at(id).traits = pools[i]->Traits(key);
      code_.at(id).host = pools[i].get();
    }
    // The loss is only checked here. The trainer runs it.
    if (plans[i].code[0].kind != "loss") hosts_.push_back(std::move(pools[i]));
  }
  return absl::OkStatus();
}

const HostedCode* CodeHosts::Find(const v1::RewardSpec& reward) const {
  const auto found = code_.find(Id(reward));
  return found == code_.end() ? nullptr : &found->second;
}

const HostedCode* CodeHosts::Find(const v1::EnvironmentSpec& environment) const {
  const auto found = code_.find(Id(environment));
  return found == code_.end() ? nullptr : &found->second;
}

v1::Callee CodeHosts::Callee(const HostedCode& code, double timeout_seconds) const {
  v1::Callee callee = code.callee;
  callee.set_timeout_seconds(foreground_ ? 0 : timeout_seconds);
  return callee;
}

std::unique_ptr<FailureLog> CodeHosts::NewFailureLog(int attempts) const {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  return std::make_unique<FailureLog>(
      foreground_ ? FailureStreak(kNever, kNever)
                  : FailureStreak(first_groups_ * attempts, kGroupsLater * attempts),
      warn_);
}

void CodeHosts::Stop() {
  for (const std::unique_ptr<CodeHost>& host : hosts_) host->Stop();
}

}  // namespace hone
