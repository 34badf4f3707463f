// A service's log: spdlog's default logger, writing text or JSON lines to stderr.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// What the operator's flags ask for. It wins over a run's `log` settings.
struct LogFlags {
  std::optional<v1::LogLevel> level;
  bool json = false;
};

void StartLogging(const std::string& program, const LogFlags& flags);
void ApplyLogSpec(const v1::LogSpec& spec);

// Opens each line that the calling thread logs from now on.
void SetThreadLogPrefix(std::string prefix);

void Log(v1::LogLevel level, std::string_view message);

template <typename... Parts>
void LogDebug(const Parts&... parts) {
  Log(v1::LOG_LEVEL_DEBUG, absl::StrCat(parts...));
}
template <typename... Parts>
void LogInfo(const Parts&... parts) {
  Log(v1::LOG_LEVEL_INFO, absl::StrCat(parts...));
}
template <typename... Parts>
void LogWarning(const Parts&... parts) {
  Log(v1::LOG_LEVEL_WARNING, absl::StrCat(parts...));
}
template <typename... Parts>
void LogError(const Parts&... parts) {
  Log(v1::LOG_LEVEL_ERROR, absl::StrCat(parts...));
}

}  // namespace hone
