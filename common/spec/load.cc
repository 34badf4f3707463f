#include "common/spec/load.h"

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/spec/overrides.h"
#include "common/spec/resolve.h"
#include "common/spec/text_roles.h"
#include "common/spec/yaml_reader.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::Status Read(YamlReader::Source source, KeyOrigins& origins, v1::RunSpec& spec) {
  YamlReader reader(std::move(source), origins);
  HONE_ASSIGN_OR_RETURN(const YAML::Node root, reader.Parse());
  return root.IsNull() ? absl::OkStatus() : reader.ReadSection(root, "", spec);
}

absl::StatusOr<v1::RunSpec> Parse(std::string_view yaml, const fs::path& file,
                                  KeyOrigins& origins) {
  std::error_code error;
  v1::RunSpec spec;
  HONE_RETURN_IF_ERROR(
      Read({.text = yaml, .name = file.string(), .base = absolute(file, error).parent_path()},
           origins, spec));
  return spec;
}

fs::path WorkingDirectory() {
  std::error_code error;
  return fs::current_path(error);
}

void LookForPythonBeside(const fs::path& file, v1::RunSpec& spec) {
  if (!ImportsPython(spec) || !spec.python().path().empty()) return;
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
    HONE_RETURN_IF_ERROR(ApplyOverride(argument, WorkingDirectory(), origins, spec));
  }
  if (!spec.has_name()) spec.set_name(file.stem().string());
  LookForPythonBeside(file, spec);
  if (const absl::Status status = Resolve(spec); !status.ok()) {
    return WithContext(status, OriginOf(status.message(), origins, file));
  }
  return spec;
}

absl::StatusOr<v1::RunSpec> ParseSpec(std::string_view yaml, const fs::path& file) {
  KeyOrigins origins;
  return Parse(yaml, file, origins);
}

absl::Status ReadAsWritten(std::string_view yaml, const std::string& name,
                           std::span<const std::string> overrides, v1::RunSpec& spec) {
  KeyOrigins origins;
  HONE_RETURN_IF_ERROR(Read({.text = yaml, .name = name}, origins, spec));
  for (const std::string& argument : overrides) {
    HONE_RETURN_IF_ERROR(ApplyOverride(argument, /*base=*/std::nullopt, origins, spec));
  }
  return absl::OkStatus();
}

absl::Status ApplyOverrides(std::span<const std::string> overrides, v1::RunSpec& spec) {
  KeyOrigins origins;
  for (const std::string& argument : overrides) {
    HONE_RETURN_IF_ERROR(ApplyOverride(argument, WorkingDirectory(), origins, spec));
  }
  return absl::OkStatus();
}

}  // namespace hone
