#include "common/service/flags.h"

#include <cstdlib>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"

namespace hone {
namespace {

Address AddressOrExit(const std::string& flag, const std::string& text, bool insecure) {
  absl::StatusOr<Address> address = ParseAddress(text, insecure);
  if (address.ok()) return *std::move(address);
  std::cerr << flag << ": " << address.status().message() << "\n";
  std::exit(2);
}

}  // namespace

ServiceFlags ParseServiceFlags(int argc, char** argv, const std::string& program,
                               const std::vector<ProgramFlag>& own_flags) {
  CLI::App app("One of hone's services. `hone run` starts them for you.", program);
  app.set_version_flag("--version", program + " " HONE_VERSION);
  app.option_defaults()->always_capture_default();
  for (const ProgramFlag& flag : own_flags) {
    if (bool* const* on = std::get_if<bool*>(&flag.value)) {
      app.add_flag(flag.name, **on, flag.help);
      continue;
    }
    CLI::Option* option = std::visit(
        [&](auto* value) { return app.add_option(flag.name, *value, flag.help); }, flag.value);
    option->required(flag.required);
    if (std::holds_alternative<double*>(flag.value)) option->check(CLI::NonNegativeNumber);
  }
  ServiceFlags flags;
  std::string listen = "127.0.0.1:0";
  std::string metrics_listen = listen;
  std::string level;
  app.add_option("--listen", listen, "HOST:PORT for gRPC. Port 0 takes a free one");
  app.add_option("--metrics-listen", metrics_listen, "HOST:PORT for /metrics and /health");
  app.add_flag("--insecure", flags.insecure, "Allow addresses that are not loopback");
  app.add_option("--log-level", level, "Wins over the run's log.level")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  app.add_flag("--log-json", flags.log.json, "Log JSON lines, whatever the run's log.json");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  flags.listen = AddressOrExit("--listen", listen, flags.insecure);
  flags.metrics_listen = AddressOrExit("--metrics-listen", metrics_listen, flags.insecure);
  if (v1::LogLevel parsed;
      v1::LogLevel_Parse("LOG_LEVEL_" + absl::AsciiStrToUpper(level), &parsed)) {
    flags.log.level = parsed;
  }
  return flags;
}

}  // namespace hone
