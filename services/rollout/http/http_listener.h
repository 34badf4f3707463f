// An HTTP server with a thread for each connection. Only its .cc file sees cpp-httplib.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "common/service/address.h"

namespace hone {

struct IncomingRequest {
  std::string_view method;  // HEAD comes as GET
  std::string_view path;
  std::string_view body;
  std::function<std::string(const char* name)> header;  // empty if it is absent
  std::function<bool()> client_left;                    // a streamed response may keep a copy
};

struct HttpResponse {
  // False once the client has left or has stopped reading.
  using Write = std::function<bool(std::string_view)>;

  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::function<void(const Write&)> stream;  // if set, it writes the body
};

// Many threads call it at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Called before the body is read. Nothing lets a POST go on to Post.
  virtual std::optional<HttpResponse> Screen(const IncomingRequest& request) = 0;
  virtual HttpResponse Post(const IncomingRequest& request) = 0;
  // For a request that is not valid HTTP, or whose handling threw.
  virtual HttpResponse Failure(int status) = 0;
};

class HttpListener {
 public:
  // Clients that connect wait until Start.
  static absl::StatusOr<std::unique_ptr<HttpListener>> Bind(const Address& address);
  // Waits for the requests in progress.
  ~HttpListener();

  // Once. Connections past `most_connections` are closed unanswered.
  void Start(HttpHandler& handler, int most_connections);

  // With the port that was bound.
  const Address& address() const { return address_; }

 private:
  class Server;
  HttpListener(std::unique_ptr<Server> server, Address address);

  std::unique_ptr<Server> server_;
  Address address_;
  std::thread thread_;
};

}  // namespace hone
