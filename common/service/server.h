// What every service serves: gRPC with health and reflection, and HTTP /metrics and /health.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/service/flags.h"
#include "common/service/http_endpoint.h"
#include "common/service/metrics.h"

namespace grpc {
class ChannelInterface;
class Server;
class Service;
}  // namespace grpc

namespace hone {

// In either direction. A batch takes about 15 bytes a completion token.
inline constexpr int kMaxMessageBytes = 1 << 30;

class ServiceServer {
 public:
  // Logs the addresses that it bound. The metrics and services must outlive it.
  static absl::StatusOr<std::unique_ptr<ServiceServer>> Start(
      const ServiceFlags& flags, Metrics& metrics, const std::vector<grpc::Service*>& services);
  ~ServiceServer();

  const Address& address() const { return address_; }
  const Address& metrics_address() const { return http_->address(); }

  // Refuses new calls, and cancels those still running after `grace`.
  void Shutdown(absl::Duration grace);

 private:
  ServiceServer() = default;

  std::unique_ptr<HttpEndpoint> http_;
  std::unique_ptr<grpc::Server> grpc_;
  Address address_;
};

// It connects on first use. Give credentials only to a channel to one of hone's own services.
std::shared_ptr<grpc::ChannelInterface> Dial(const Address& address,
                                             const Credentials& credentials);

}  // namespace hone
