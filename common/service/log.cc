#include "common/service/log.h"

#include <memory>
#include <mutex>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "spdlog/pattern_formatter.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace hone {
namespace {

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& record, spdlog::memory_buf_t& out) override {
    const auto text = [](spdlog::string_view_t view) {
      return std::string(view.data(), view.size());
    };
    const nlohmann::ordered_json object = {
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(record.time),
                                  absl::UTCTimeZone())},
        {"level", text(spdlog::level::to_string_view(record.level))},
        {"service", text(record.logger_name)},
        {"message", text(record.payload)}};
    const std::string line =
        object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
    out.append(line.data(), line.data() + line.size());
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

spdlog::level::level_enum ToSpdlog(v1::LogLevel level) {
  switch (level) {
    case v1::LOG_LEVEL_DEBUG:
      return spdlog::level::debug;
    case v1::LOG_LEVEL_WARNING:
      return spdlog::level::warn;
    case v1::LOG_LEVEL_ERROR:
      return spdlog::level::err;
    default:
      return spdlog::level::info;
  }
}

// gRPC logs through Abseil, and says much of each connection that fails.
class LibraryLog final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const bool serious = entry.log_severity() >= absl::LogSeverity::kError;
    Log(serious ? v1::LOG_LEVEL_ERROR : v1::LOG_LEVEL_DEBUG, entry.text_message());
  }
};

LogFlags operator_flags;  // written once, before any thread starts
thread_local std::string thread_prefix;

}  // namespace

void StartLogging(const std::string& program, const LogFlags& flags) {
  operator_flags = flags;
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>(program, std::make_shared<spdlog::sinks::stderr_sink_mt>()));
  ApplyLogSpec({});
  static std::once_flag once;
  std::call_once(once, [] {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::AddLogSink(new LibraryLog);
  });
}

void ApplyLogSpec(const v1::LogSpec& spec) {
  spdlog::set_level(ToSpdlog(operator_flags.level.value_or(spec.level())));
  if (operator_flags.json || spec.json()) {
    spdlog::set_formatter(std::make_unique<JsonFormatter>());
  } else {
    spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  }
}

void SetThreadLogPrefix(std::string prefix) { thread_prefix = std::move(prefix); }

void Log(v1::LogLevel level, std::string_view message) {
  const std::string line = absl::StrCat(thread_prefix, message);
  spdlog::default_logger_raw()->log(ToSpdlog(level), spdlog::string_view_t(line));
}

}  // namespace hone
