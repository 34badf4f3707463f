#include "services/rollout/http/errors.h"

#include "absl/strings/cord.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr std::string_view kParameter = "hone/parameter";
constexpr std::string_view kCode = "hone/code";

struct ErrorKind {
  int http_status;
  const char* type;
};

ErrorKind KindOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return {400, "invalid_request_error"};
    case absl::StatusCode::kUnauthenticated:
      return {401, "authentication_error"};
    case absl::StatusCode::kPermissionDenied:
      return {403, "permission_error"};
    case absl::StatusCode::kNotFound:
      return {404, "invalid_request_error"};
    case absl::StatusCode::kResourceExhausted:
      return {429, "rate_limit_error"};
    case absl::StatusCode::kCancelled:
      return {499, "invalid_request_error"};
    case absl::StatusCode::kUnavailable:
      return {503, "server_error"};
    case absl::StatusCode::kDeadlineExceeded:
      return {504, "server_error"};
    default:
      return {500, "server_error"};
  }
}

Json Payload(const absl::Status& status, std::string_view key) {
  const auto payload = status.GetPayload(key);
  return payload && !payload->empty() ? Json(std::string(*payload)) : Json();
}

}  // namespace

absl::Status Blame(absl::Status status, std::string_view parameter, std::string_view code) {
  status.SetPayload(kParameter, absl::Cord(parameter));
  status.SetPayload(kCode, absl::Cord(code));
  return status;
}

absl::Status BadParameter(std::string_view parameter, std::string_view problem) {
  return Blame(BadInput("`", parameter, "` ", problem), parameter);
}

Json ErrorJson(const absl::Status& status) {
  return {{"error",
           {{"message", status.message()},
            {"type", KindOf(status).type},
            {"param", Payload(status, kParameter)},
            {"code", Payload(status, kCode)}}}};
}

HttpResponse ErrorResponse(const absl::Status& status, int http_status) {
  return {.status = http_status == 0 ? KindOf(status).http_status : http_status,
          .body = DumpJson(ErrorJson(status))};
}

}  // namespace hone
