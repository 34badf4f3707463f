// The environment variables of Hugging Face's client, with the meanings that it gives them.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace hone {

struct HubSettings {
  std::string endpoint;  // with no closing slash
  std::string token;
  std::filesystem::path cache;
  bool offline = false;
  absl::Duration stall;  // how long a request may go with no data
};

absl::StatusOr<HubSettings> HubSettingsFromEnvironment();

}  // namespace hone
