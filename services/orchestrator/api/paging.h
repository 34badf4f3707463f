// Page sizes and tokens, as in Google's AIP-158.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "services/orchestrator/api/api_limits.h"

namespace hone {

inline absl::StatusOr<int> PageSize(int asked, int by_default) {
  if (asked < 0) return BadInput("page_size must be 0 or more");
  return asked == 0 ? by_default : std::min(asked, kMaxPageSize);
}

inline absl::Status BadPageToken() {
  return BadInput("page_token is not a next_page_token of this list");
}

// It holds the last item given, so it outlives new items and a restart.
inline std::string PageToken(std::string_view list, std::string_view last) {
  return absl::WebSafeBase64Escape(absl::StrCat(list, "\n", last));
}

// Empty for the first page.
inline absl::StatusOr<std::string> ReadPageToken(std::string_view list, std::string_view token) {
  std::string text;
  if (token.empty()) return text;
  const std::string start = absl::StrCat(list, "\n");
  if (!absl::WebSafeBase64Unescape(token, &text) || !text.starts_with(start)) return BadPageToken();
  return text.substr(start.size());
}

}  // namespace hone
