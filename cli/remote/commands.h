// The commands that use a running orchestrator, through its RunService alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace hone {

struct RemoteFlags {
  std::string orchestrator;
  std::string authority;  // --tls-ca
  bool insecure = false;
  std::optional<double> retry_seconds;
  bool json = false;
};

struct SubmitArguments {
  std::string spec;
  std::vector<std::string> overrides;
  std::string run_id;
  std::string request_id;
  std::string data_root;
  bool watch = false;
};

// hone submit SPEC [key=value ...] [--id ID] [--data-root DIR] [--watch]
absl::Status SubmitCommand(const RemoteFlags& flags, const SubmitArguments& arguments);

// hone runs [--limit N]
absl::Status RunsCommand(const RemoteFlags& flags, int64_t limit);

// hone watch ID [--after-step N]
absl::Status WatchCommand(const RemoteFlags& flags, const std::string& id, int64_t after_step);

// hone cancel ID
absl::Status CancelCommand(const RemoteFlags& flags, const std::string& id);

struct FetchArguments {
  std::string folder;
  bool checkpoints = false;
  bool rollouts = false;
  bool all = false;
};

// hone fetch ID DIR [--checkpoints] [--rollouts] [--all]
absl::Status FetchCommand(const RemoteFlags& flags, const std::string& id,
                          const FetchArguments& arguments);

}  // namespace hone
