#include "services/rollout/http/access.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "services/rollout/http/errors.h"

namespace hone {
namespace {

bool NamesLoopback(const std::string& host) {
  return ParseAddress(host, /*allow_remote=*/false).ok() ||
         ParseAddress(host + ":80", /*allow_remote=*/false).ok();
}

}  // namespace

absl::Status CheckAccess(const IncomingRequest& request, const Address& address,
                         const std::string& token) {
  if (!token.empty()) {
    if (BearsToken(request.header("Authorization"), token)) return absl::OkStatus();
    return Blame(absl::UnauthenticatedError("send the server's HONE_TOKEN as the API key"), "",
                 "invalid_api_key");
  }
  if (!address.IsLoopback() || NamesLoopback(request.header("Host"))) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "the Host header must be localhost or a loopback address, unless the server has a "
      "HONE_TOKEN");
}

bool PostsJson(const IncomingRequest& request) {
  const std::string type = request.header("Content-Type");
  const std::string_view media = std::string_view(type).substr(0, type.find(';'));
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(media), "application/json");
}

}  // namespace hone
