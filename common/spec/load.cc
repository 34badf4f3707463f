#include "common/spec/load.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/spec/kwargs.h"
#include "common/spec/overrides.h"
#include "common/spec/resolve.h"
#include "common/spec/task_specs.h"
#include "common/spec/yaml_reader.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<v1::RunSpec> Parse(std::string_view yaml, const fs::path& file,
                                  KeyOrigins& origins) {
  std::error_code error;
  YamlReader reader(
      {.text = yaml, .name = file.string(), .base = absolute(file, error).parent_path()}, origins);
  HONE_ASSIGN_OR_RETURN(const YAML::Node root, reader.Parse());
  v1::RunSpec spec;
  if (!root.IsNull()) HONE_RETURN_IF_ERROR(reader.ReadSection(root, "", spec));
  return spec;
}

// Python looks beside the spec, and the `length` reward ends where completions do.
void FillRewardDefaults(const fs::path& file, v1::RunSpec& spec) {
  bool imports = !spec.loss().import_path().empty();
  const auto visit = [&](google::protobuf::RepeatedPtrField<v1::RewardSpec>& rewards, bool turns) {
    for (v1::RewardSpec& reward : rewards) {
      imports |= !reward.import_path().empty();
      if (reward.type() != v1::REWARD_TYPE_LENGTH) continue;
      Json kwargs = ParseKwargs(reward.kwargs());
      kwargs.emplace("max_completion_len",
                     turns ? spec.model().seq_len() : spec.rollout().max_tokens());
      reward.mutable_kwargs()->set_json(DumpJson(kwargs));
    }
  };
  const bool any_turns = std::ranges::any_of(TrainingTasks(spec), &TaskSpec::has_turns);
  visit(*spec.mutable_rewards(), any_turns);
  if (spec.has_eval()) visit(*spec.mutable_eval()->mutable_rewards(), any_turns);
  for (v1::EnvironmentSpec& environment : *spec.mutable_environments()) {
    visit(*environment.mutable_rewards(), TaskSpec{&environment}.has_turns());
    imports |= !environment.import_path().empty() || !environment.tools().empty();
  }
  if (!imports || !spec.python().path().empty()) return;
  std::error_code error;
  spec.mutable_python()->add_path(
      weakly_canonical(absolute(file, error).parent_path(), error).string());
}

// Resolve's messages open with the key at fault. Finds where it, or else its section, was written.
std::string OriginOf(std::string_view message, const KeyOrigins& origins, const fs::path& file) {
  std::string_view key = message.substr(0, message.find(' '));
  while (!origins.contains(key)) {
    const size_t parent = key.find_last_of(".[");
    if (parent == std::string_view::npos) return file.string();
    key = key.substr(0, parent);
  }
  return origins.find(key)->second;
}

}  // namespace

absl::StatusOr<v1::RunSpec> LoadSpec(const fs::path& file, std::span<const std::string> overrides,
                                     const std::function<void(v1::RunSpec&)>& adjust) {
  std::error_code error;
  if (const uintmax_t size = file_size(file, error); !error && size > kMaxSpecBytes) {
    return BadInput(file.string(), ": larger than the limit of 1 MiB for a spec");
  }
  HONE_ASSIGN_OR_RETURN(const std::string yaml, ReadFile(file));
  KeyOrigins origins;
  HONE_ASSIGN_OR_RETURN(v1::RunSpec spec, Parse(yaml, file, origins));
  if (adjust) adjust(spec);
  for (const std::string& argument : overrides) {
    HONE_RETURN_IF_ERROR(ApplyOverride(argument, origins, spec));
  }
  if (!spec.has_name()) spec.set_name(file.stem().string());
  FillRewardDefaults(file, spec);
  if (const absl::Status status = Resolve(spec); !status.ok()) {
    return WithContext(status, OriginOf(status.message(), origins, file));
  }
  return spec;
}

absl::StatusOr<v1::RunSpec> ParseSpec(std::string_view yaml, const fs::path& file) {
  KeyOrigins origins;
  return Parse(yaml, file, origins);
}

absl::Status ApplyOverrides(std::span<const std::string> overrides, v1::RunSpec& spec) {
  KeyOrigins origins;
  for (const std::string& argument : overrides) {
    HONE_RETURN_IF_ERROR(ApplyOverride(argument, origins, spec));
  }
  return absl::OkStatus();
}

}  // namespace hone
