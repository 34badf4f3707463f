// The commands that start services and train.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace hone {

// What to do about an earlier run that differs.
enum class Rerun { kRefuse, kResume, kRestart };

// hone run SPEC [key=value ...] [--resume | --restart] [--max-restarts N]
absl::Status RunCommand(const std::filesystem::path& spec_file,
                        std::span<const std::string> overrides, Rerun rerun, int max_restarts);

struct EvalArguments {
  std::string adapter;
  std::string step;
  std::string samples;
};

// hone eval SPEC [key=value ...] [--adapter DIR | --step N|best] [--samples FILE] [--json]
absl::Status EvalCommand(const std::filesystem::path& spec_file,
                         std::span<const std::string> overrides, const EvalArguments& arguments,
                         bool json);

// hone bench SHAPE WORKLOAD [key=value ...] [--json]
absl::Status BenchCommand(const std::string& shape_name, const std::string& workload_name,
                          std::span<const std::string> overrides, bool json);

// hone bench SPEC [key=value ...] [--json]
absl::Status BenchSpecCommand(const std::filesystem::path& spec_file,
                              std::span<const std::string> overrides, bool json);

}  // namespace hone
