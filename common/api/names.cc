#include "common/api/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hone {

bool IsSha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsUploadName(std::string_view text) {
  return absl::ConsumePrefix(&text, kUploadsPrefix) && IsSha256(text.substr(0, text.find('/')));
}

bool IsPlainPath(std::string_view path) {
  if (path.size() > 1024 || std::ranges::any_of(path, absl::ascii_iscntrl)) return false;
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part.size() > 200 || part.starts_with('.')) return false;
  }
  return true;
}

}  // namespace hone
