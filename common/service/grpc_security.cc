#include "common/service/grpc_security.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "grpc/credentials.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/client_interceptor.h"

namespace hone {
namespace {

namespace hooks = grpc::experimental;

constexpr const char* kHeader = "authorization";

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

void CheckToken(void* token, grpc_auth_context* /*peer*/, const grpc_metadata* headers,
                size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const bool allowed = std::ranges::any_of(std::span(headers, count), [&](const auto& header) {
    return View(header.key) == kHeader &&
           BearsToken(View(header.value), *static_cast<const std::string*>(token));
  });
  done(call, nullptr, 0, nullptr, 0, allowed ? GRPC_STATUS_OK : GRPC_STATUS_UNAUTHENTICATED,
       allowed ? nullptr : "the call does not bear this service's HONE_TOKEN");
}

// The C++ API takes a check of headers only together with TLS. The C one beneath takes it always.
class GuardedCredentials final : public grpc::ServerCredentials {
 public:
  GuardedCredentials(grpc_server_credentials* transport, const std::string& token)
      : ServerCredentials(transport) {
    if (token.empty()) return;
    grpc_server_credentials_set_auth_metadata_processor(
        transport, {.process = CheckToken,
                    .destroy = [](void* state) { delete static_cast<std::string*>(state); },
                    .state = new std::string(token)});
  }
};

// gRPC's own call credentials are likewise sent only over TLS.
class AddToken final : public hooks::Interceptor {
 public:
  explicit AddToken(const std::string& token) : value_("Bearer " + token) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace(kHeader, value_);
    }
    batch->Proceed();
  }

 private:
  const std::string value_;
};

class AddTokenToEach final : public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit AddTokenToEach(std::string token) : token_(std::move(token)) {}

  hooks::Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo* /*call*/) override {
    return new AddToken(token_);
  }

 private:
  const std::string token_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ServerSecurity(const Credentials& credentials) {
  grpc_ssl_pem_key_cert_pair pair = {credentials.key.c_str(), credentials.certificate.c_str()};
  grpc_server_credentials* transport =
      credentials.certificate.empty()
          ? grpc_insecure_server_credentials_create()
          : grpc_ssl_server_credentials_create_with_options(
                grpc_ssl_server_credentials_create_options_using_config(
                    GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
                    grpc_ssl_server_certificate_config_create(nullptr, &pair, 1)));
  return std::make_shared<GuardedCredentials>(transport, credentials.token);
}

std::shared_ptr<grpc::Channel> SecuredChannel(const std::string& target,
                                              const Credentials& credentials,
                                              const grpc::ChannelArguments& arguments) {
  std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> interceptors;
  if (!credentials.token.empty()) {
    interceptors.push_back(std::make_unique<AddTokenToEach>(credentials.token));
  }
  return hooks::CreateCustomChannelWithInterceptors(
      target,
      credentials.authority.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({.pem_root_certs = credentials.authority}),
      arguments, std::move(interceptors));
}

}  // namespace hone
