#include "common/spec/resolve.h"

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/spec/schema.h"
#include "common/spec/validate.h"

namespace hone {
namespace {

constexpr int kTokensToThink = 2048;
constexpr int kSupervisedEpochs = 3;

double DefaultRate(const v1::RunSpec& spec) {
  if (IsSupervised(spec)) return spec.model().has_lora() ? 2e-4 : 2e-5;
  return spec.model().has_lora() ? 1e-5 : 1e-6;
}

void NameRewards(google::protobuf::RepeatedPtrField<v1::RewardSpec>& rewards) {
  std::set<std::string> taken;
  for (const v1::RewardSpec& reward : rewards) taken.insert(reward.name());
  std::map<std::string, int> counts;
  for (v1::RewardSpec& reward : rewards) {
    const auto* type = v1::RewardType_descriptor()->FindValueByNumber(reward.type());
    if (!reward.name().empty() || type == nullptr) continue;
    const std::string word = EnumWord(*type);
    do {
      const int count = ++counts[word];
      reward.set_name(count == 1 ? word : absl::StrCat(word, "_", count));
    } while (!taken.insert(reward.name()).second);
  }
}

void InheritForEval(const v1::RunSpec& spec, v1::EvalSpec& eval) {
  const v1::DataSpec& train = spec.data();
  v1::DataSpec& data = *eval.mutable_data();
  // These are rival ways to say where the prompt is, so setting one replaces all.
  if (!data.has_prompt_template() && !data.has_prompt_column() && !data.has_text_column()) {
    if (train.has_text_column()) data.set_text_column(train.text_column());
    if (train.has_prompt_template()) data.set_prompt_template(train.prompt_template());
    if (train.has_prompt_column()) data.set_prompt_column(train.prompt_column());
  }
  if (!data.has_answer_column() && train.has_answer_column()) {
    data.set_answer_column(train.answer_column());
  }
  if (!data.has_system_prompt() && train.has_system_prompt()) {
    data.set_system_prompt(train.system_prompt());
  }
  if (IsSupervised(spec)) return;
  if (eval.rewards().empty()) *eval.mutable_rewards() = spec.rewards();
  NameRewards(*eval.mutable_rewards());
  if (!eval.has_max_tokens()) eval.set_max_tokens(spec.rollout().max_tokens());
}

}  // namespace

absl::Status Resolve(v1::RunSpec& spec) {
  if (spec.has_eval() && !spec.eval().data().has_shuffle()) {
    spec.mutable_eval()->mutable_data()->set_shuffle(false);
  }
  if (!spec.optim().has_betas2()) {
    if (spec.optim().type() == v1::OPTIMIZER_TYPE_MUON) spec.mutable_optim()->set_betas2(0.95);
    if (spec.optim().type() == v1::OPTIMIZER_TYPE_LION) spec.mutable_optim()->set_betas2(0.99);
  }
  FillSchemaDefaults(spec);
  if (!spec.has_name()) spec.set_name("run");
  if (spec.output_dir().empty()) spec.set_output_dir("runs/" + spec.name());
  std::error_code error;
  spec.set_output_dir(std::filesystem::absolute(spec.output_dir(), error).string());
  if (error) return BadInput("output_dir cannot be found: ", error.message());

  if (IsSupervised(spec) && !spec.has_epochs() && !spec.has_max_steps() &&
      !spec.data().has_fake()) {
    spec.set_epochs(kSupervisedEpochs);
  }
  if (spec.model().has_lora() && spec.model().lora().adapter_path().empty() &&
      spec.model().lora().target_modules().empty()) {
    spec.mutable_model()->mutable_lora()->add_target_modules(kAllLinear);
  }
  if (spec.model().thinking() == v1::THINKING_AUTO && !IsSupervised(spec)) {
    const bool room = spec.rollout().max_tokens() >= kTokensToThink;
    spec.mutable_model()->set_thinking(room ? v1::THINKING_TRUE : v1::THINKING_FALSE);
  }
  if (!spec.data().has_seed()) spec.mutable_data()->set_seed(spec.seed());
  if (!spec.optim().has_lr()) spec.mutable_optim()->set_lr(DefaultRate(spec));
  NameRewards(*spec.mutable_rewards());
  if (spec.has_eval()) InheritForEval(spec, *spec.mutable_eval());
  return Validate(spec);
}

bool IsTemplateText(std::string_view value) {
  return absl::StrContains(value, "{{") || absl::StrContains(value, "{%");
}

}  // namespace hone
