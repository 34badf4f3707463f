#include "common/spec/task_specs.h"

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

std::string KeyOf(size_t environment, std::string_view member) {
  return absl::StrCat("environments[", environment, "].", member);
}

}  // namespace

bool TaskSpec::has_turns() const {
  return environment != nullptr && (IsProgram(*environment) || !environment->tools().empty());
}

std::vector<TaskSpec> TrainingTasks(const v1::RunSpec& spec) {
  const TaskSpec inherited = {nullptr, spec.data(), &spec.rewards(), "data", "rewards"};
  if (spec.environments().empty()) return {inherited};
  std::vector<TaskSpec> tasks;
  for (const v1::EnvironmentSpec& environment : spec.environments()) {
    TaskSpec task = inherited;
    task.environment = &environment;
    if (environment.has_data()) {
      task.data = environment.data();
      task.data_key = KeyOf(tasks.size(), "data");
    } else if (spec.data().path().empty() && IsProgram(environment)) {
      task.data.reset();
    }
    if (!environment.rewards().empty()) {
      task.rewards = &environment.rewards();
      task.rewards_key = KeyOf(tasks.size(), "rewards");
    }
    tasks.push_back(std::move(task));
  }
  return tasks;
}

std::vector<TaskSpec> EvaluationTasks(const v1::RunSpec& spec) {
  if (!spec.has_eval()) return {};
  const v1::EvalSpec& eval = spec.eval();
  std::vector<TaskSpec> tasks;
  size_t index = 0;
  for (TaskSpec& task : TrainingTasks(spec)) {
    const std::string own_key = KeyOf(index++, "eval_data");
    const bool own = task.environment != nullptr && task.environment->has_eval_data();
    if (own || task.data) {
      v1::DataSpec held_out = own ? task.environment->eval_data() : eval.data();
      if (!own && task.environment != nullptr && held_out.path().empty()) continue;
      if (task.data) InheritRowFormat(*task.data, held_out);
      task.data = std::move(held_out);
      task.data_key = own ? own_key : "eval.data";
    }
    if (!eval.rewards().empty() || task.environment == nullptr) {
      task.rewards = &eval.rewards();
      task.rewards_key = "eval.rewards";
    }
    tasks.push_back(std::move(task));
  }
  return tasks;
}

void InheritRowFormat(const v1::DataSpec& train, v1::DataSpec& held_out) {
  // These are rival ways to say where the prompt is, so setting one replaces all.
  if (!held_out.has_prompt_template() && !held_out.has_prompt_column() &&
      !held_out.has_text_column()) {
    if (train.has_text_column()) held_out.set_text_column(train.text_column());
    if (train.has_prompt_template()) held_out.set_prompt_template(train.prompt_template());
    if (train.has_prompt_column()) held_out.set_prompt_column(train.prompt_column());
  }
  if (!held_out.has_image_column() && train.has_image_column()) {
    held_out.set_image_column(train.image_column());
  }
  if (!held_out.has_answer_column() && train.has_answer_column()) {
    held_out.set_answer_column(train.answer_column());
  }
  if (!held_out.has_system_prompt() && train.has_system_prompt()) {
    held_out.set_system_prompt(train.system_prompt());
  }
}

}  // namespace hone
