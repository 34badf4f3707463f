// The commands that look at a run's inputs or files without training. Each prints its result on
// stdout.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace hone {

// hone config SPEC [key=value ...] [--json]
absl::Status ConfigCommand(const std::filesystem::path& spec_file,
                           std::span<const std::string> overrides, bool json);

// hone data SPEC [key=value ...] [--json]
absl::Status DataCommand(const std::filesystem::path& spec_file,
                         std::span<const std::string> overrides, bool json);

// hone reward SPEC FILE
absl::Status RewardCommand(const std::filesystem::path& spec_file,
                           const std::filesystem::path& file);

// hone score MODEL FILE [--adapter DIR] [--quantization Q], with `adapter` empty for none. It
// returns only on failure: otherwise the process becomes `hone-rollout score`.
absl::Status ScoreCommand(const std::string& model, const std::filesystem::path& file,
                          const std::filesystem::path& adapter, bool nf4);

struct VerifyRequest;

// hone verify RUN_DIR [--data FILE] [--contract FILE] [--json]
absl::Status VerifyCommand(const VerifyRequest& request, bool json);

// hone report RUN_DIR... [--out FILE], with `out` empty for the default.
absl::Status ReportCommand(std::span<const std::filesystem::path> runs, std::filesystem::path out);

struct ServeSettings;

// hone serve MODEL [--adapter DIR] [--port N] ... It too returns only on failure.
absl::Status ServeCommand(const ServeSettings& settings);

struct ExportArguments {
  std::string run;
  std::string adapter;  // exactly one of these two is set
  std::string merged;
  std::string step;  // a number, "best", or empty for the latest
  std::string dtype = "float32";
  std::string model;  // where the base model is now, if not where the run found it
};

// hone export RUN_DIR (--adapter OUT | --merged OUT) [--step N|best] [--dtype D] [--model M]. It
// too returns only on failure.
absl::Status ExportCommand(const ExportArguments& arguments);

}  // namespace hone
