#include "common/base/devices.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hone {
namespace {

// A container may be shown devices that it cannot open. CUDA numbers only the others.
int CountGpus() {
  int count = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", error)) {
    const std::string file = entry.path().filename();
    std::string_view name = file;
    if (int minor = 0; !absl::ConsumePrefix(&name, "nvidia") || !absl::SimpleAtoi(name, &minor))
      continue;
    const int descriptor = open(entry.path().c_str(), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) continue;
    close(descriptor);
    ++count;
  }
  return count;
}

}  // namespace

std::vector<std::string> VisibleGpus(const char* visible) {
  std::vector<std::string> gpus;
  if (visible == nullptr) {
    for (int i = 0, count = CountGpus(); i < count; ++i) gpus.push_back(absl::StrCat(i));
    return gpus;
  }
  // As CUDA does, it stops at the first entry that names none.
  for (std::string_view entry : absl::StrSplit(visible, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    const bool numbered = !entry.empty() && absl::ascii_isdigit(entry.front());
    if (!numbered && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
    gpus.emplace_back(entry);
  }
  return gpus;
}

std::optional<DeviceSharers> DeviceSharers::OfThisProcess() {
  const char* text = std::getenv(kDeviceSharersVariable);
  DeviceSharers sharers;
  std::istringstream words(text != nullptr ? text : "");
  if (words >> sharers.trainers >> sharers.servers) return sharers;
  return std::nullopt;
}

std::string DeviceSharers::ToString() const { return absl::StrCat(trainers, " ", servers); }

}  // namespace hone
