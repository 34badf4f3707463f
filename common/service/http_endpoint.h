// A service's HTTP side: GET /metrics, which needs the token, and GET /health.
#pragma once

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "common/service/address.h"
#include "common/service/credentials.h"
#include "common/service/metrics.h"

namespace httplib {
class Server;
}

namespace hone {

class HttpEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<HttpEndpoint>> Start(const Address& address,
                                                             const Credentials& credentials,
                                                             const Metrics& metrics);
  ~HttpEndpoint();

  // With the port that was bound.
  const Address& address() const { return address_; }

 private:
  HttpEndpoint(std::unique_ptr<httplib::Server> server, Address address);

  std::unique_ptr<httplib::Server> server_;
  Address address_;
  std::thread thread_;
};

}  // namespace hone
