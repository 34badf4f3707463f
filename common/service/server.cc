#include "common/service/server.h"

#include "absl/memory/memory.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/service/grpc_security.h"
#include "common/service/log.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "health.pb.h"

namespace hone {

absl::StatusOr<std::unique_ptr<ServiceServer>> ServiceServer::Start(
    const ServiceFlags& flags, Metrics& metrics, const std::vector<grpc::Service*>& services) {
  auto server = absl::WrapUnique(new ServiceServer);
  metrics.Gauge("process_start_time_seconds", "When the service started, since the Unix epoch.")
      .SetToCurrentTime();
  HONE_ASSIGN_OR_RETURN(server->http_,
                        HttpEndpoint::Start(flags.metrics_listen, flags.credentials, metrics));

  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // It ends the streams of a client whose machine has vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetMaxSendMessageSize(kMaxMessageBytes);
  server->address_ = flags.listen;
  builder.AddListeningPort(flags.listen.ToString(), ServerSecurity(flags.credentials),
                           &server->address_.port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  server->grpc_ = builder.BuildAndStart();
  if (server->grpc_ == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", flags.listen.ToString(),
                                               " (--listen); is the port in use?"));
  }
  LogInfo("gRPC on ", server->address_.ToString(), ", metrics on ",
          flags.credentials.certificate.empty() ? "http://" : "https://",
          server->http_->address().ToString(), "/metrics");
  return server;
}

ServiceServer::~ServiceServer() { Shutdown(absl::ZeroDuration()); }

void ServiceServer::Shutdown(absl::Duration grace) {
  if (grpc_ != nullptr) grpc_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

std::shared_ptr<grpc::ChannelInterface> Dial(const Address& address,
                                             const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxMessageBytes);
  if (address.IsLoopback()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new channel must not be given an old one's connection, which may be stuck.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A worker may start before its orchestrator does.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return SecuredChannel("dns:///" + address.ToString(), credentials, arguments);
}

}  // namespace hone
