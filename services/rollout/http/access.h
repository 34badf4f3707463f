// Who may use the API.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/service/address.h"
#include "common/service/credentials.h"
#include "services/rollout/http/http_listener.h"

namespace hone {

// With a token, each request must bear it. With none, a loopback server answers only to a loopback
// name, since a web page can point a name of its own at 127.0.0.1.
absl::Status CheckAccess(const IncomingRequest& request, const Address& address,
                         const std::string& token);

// A web page can post a form or plain text to any server, but JSON only to one that allows it.
bool PostsJson(const IncomingRequest& request);

}  // namespace hone
