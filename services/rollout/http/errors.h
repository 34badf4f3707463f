// Errors in OpenAI's form.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "common/base/json.h"
#include "services/rollout/http/http_listener.h"

namespace hone {

// Sets the error's `param` and `code`.
absl::Status Blame(absl::Status status, std::string_view parameter, std::string_view code = "");

// The message reads "`parameter` problem".
absl::Status BadParameter(std::string_view parameter, std::string_view problem);

Json ErrorJson(const absl::Status& status);

// An `http_status` of 0 follows from the status's code.
HttpResponse ErrorResponse(const absl::Status& status, int http_status = 0);

}  // namespace hone
