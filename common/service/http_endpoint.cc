#include "common/service/http_endpoint.h"

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "httplib.h"

namespace hone {
namespace {

std::unique_ptr<httplib::Server> NewServer(const Credentials& credentials) {
  if (credentials.certificate.empty()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(
      httplib::SSLServer::PemMemory{.cert_pem = credentials.certificate.data(),
                                    .cert_pem_len = credentials.certificate.size(),
                                    .key_pem = credentials.key.data(),
                                    .key_pem_len = credentials.key.size()});
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpEndpoint>> HttpEndpoint::Start(const Address& address,
                                                                  const Credentials& credentials,
                                                                  const Metrics& metrics) {
  std::unique_ptr<httplib::Server> server = NewServer(credentials);
  server->new_task_queue = [] { return new httplib::ThreadPool(/*n=*/1, /*max_n=*/8, /*mqr=*/64); };
  // The library's default, SO_REUSEPORT, would let two services share a port unnoticed.
  server->set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  // A connection that is kept alive is polled.
  server->set_keep_alive_max_count(1);
  server->set_payload_max_length(1024);
  server->Get("/metrics", [&metrics, token = credentials.token](const httplib::Request& request,
                                                                httplib::Response& response) {
    if (!token.empty() && !BearsToken(request.get_header_value("Authorization"), token)) {
      response.status = httplib::Unauthorized_401;
      response.set_header("WWW-Authenticate", "Bearer");
      return response.set_content("send this service's HONE_TOKEN as a bearer token\n",
                                  "text/plain");
    }
    response.set_content(metrics.Render(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server->Get("/health", [](const httplib::Request&, httplib::Response& response) {
    response.set_content("ok\n", "text/plain");
  });

  Address bound = address;
  if (address.port == 0) {
    bound.port = server->bind_to_any_port(address.host);
  } else if (!server->bind_to_port(address.host, address.port)) {
    bound.port = -1;
  }
  if (bound.port < 0) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address.ToString(),
                                               " (--metrics-listen); is the port in use?"));
  }
  return absl::WrapUnique(new HttpEndpoint(std::move(server), bound));
}

HttpEndpoint::HttpEndpoint(std::unique_ptr<httplib::Server> server, Address address)
    : server_(std::move(server)),
      address_(std::move(address)),
      thread_([this] { server_->listen_after_bind(); }) {}

HttpEndpoint::~HttpEndpoint() {
  server_->wait_until_ready();  // an earlier stop() would be missed
  server_->stop();
  thread_.join();
}

}  // namespace hone
