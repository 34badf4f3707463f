// The HTTP requests that the hub needs, on libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <optional>
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace hone {

struct HttpRequest {
  std::string url;
  bool head = false;
  bool follow_redirects = true;
  int64_t first_byte = 0;
  std::optional<int64_t> last_byte;
  absl::Duration deadline = absl::InfiniteDuration();  // for the whole request
  // Takes the pieces of a 200 or 206 reply's body. An error stops the request, and is its result.
  std::function<absl::Status(int status, std::string_view piece)> on_body;
};

struct HttpReply {
  int status = 0;
  std::map<std::string, std::string> headers;  // of the last reply, with names in lower case

  std::string Header(const std::string& name) const;  // empty if absent
};

// Keeps its connections open between requests. For one thread.
class HttpClient {
 public:
  // The token goes to a request's own host and port, and never to one that it is redirected to.
  // A request fails once `stall` passes with no data.
  HttpClient(std::string bearer_token, absl::Duration stall);

  // No reply, or half of one, is Unavailable.
  absl::StatusOr<HttpReply> Send(const HttpRequest& request);

 private:
  void Configure(const HttpRequest& request);

  std::string bearer_token_;
  absl::Duration stall_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// For one segment of a URL's path.
std::string PercentEncode(std::string_view text);

}  // namespace hone
