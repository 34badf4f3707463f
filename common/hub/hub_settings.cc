#include "common/hub/hub_settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

std::string Variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path PathVariable(const char* name, const fs::path& fallback) {
  const std::string path = Variable(name, fallback.string());
  return path.starts_with("~/") ? Variable("HOME") + path.substr(1) : path;
}

}  // namespace

absl::StatusOr<HubSettings> HubSettingsFromEnvironment() {
  const fs::path home =
      PathVariable("HF_HOME", PathVariable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  HubSettings settings;
  std::error_code error;
  settings.cache = fs::absolute(PathVariable("HF_HUB_CACHE", home / "hub"), error);
  settings.endpoint = absl::StripSuffix(Variable("HF_ENDPOINT", "https://huggingface.co"), "/");

  const std::string offline =
      absl::AsciiStrToLower(Variable("HF_HUB_OFFLINE", Variable("TRANSFORMERS_OFFLINE")));
  settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";

  int seconds = 0;
  if (!absl::SimpleAtoi(Variable("HF_HUB_DOWNLOAD_TIMEOUT", "10"), &seconds) || seconds < 1) {
    return BadInput("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, 1 or more");
  }
  settings.stall = absl::Seconds(seconds);

  settings.token =
      Variable("HF_TOKEN", ReadFile(PathVariable("HF_TOKEN_PATH", home / "token")).value_or(""));
  absl::StripAsciiWhitespace(&settings.token);
  if (!std::ranges::all_of(settings.token, absl::ascii_isgraph)) {
    return BadInput("the hub token (HF_TOKEN) has a space or a character that is not ASCII text");
  }
  return settings;
}

}  // namespace hone
