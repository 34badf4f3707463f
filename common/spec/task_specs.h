// A run's tasks, each with the data and rewards that it has or inherits.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/v1/spec.pb.h"

namespace hone {

// It points into the run's spec.
struct TaskSpec {
  const v1::EnvironmentSpec* environment = nullptr;  // null in a run that lists none
  std::optional<v1::DataSpec> data;                  // absent if the environment makes its tasks
  const google::protobuf::RepeatedPtrField<v1::RewardSpec>* rewards = nullptr;
  // Where each of these two stands in the spec.
  std::string data_key;
  std::string rewards_key;

  std::string name() const { return environment != nullptr ? environment->name() : ""; }
  bool has_turns() const;
};

// A class or a server, which may give rewards and make its own tasks.
inline bool IsProgram(const v1::EnvironmentSpec& environment) {
  return !environment.import_path().empty() || !environment.address().empty();
}

std::vector<TaskSpec> TrainingTasks(const v1::RunSpec& spec);
// Those of them that have something to be evaluated on. Empty with no `eval`.
std::vector<TaskSpec> EvaluationTasks(const v1::RunSpec& spec);

// Fills in the template, columns and system prompt that `held_out` does not set.
void InheritRowFormat(const v1::DataSpec& train, v1::DataSpec& held_out);

}  // namespace hone
