// The API's routes, on a listener.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "common/service/metrics.h"
#include "services/rollout/api_port.h"
#include "services/rollout/http/api_server.h"
#include "services/rollout/http/generation.h"
#include "services/rollout/http/http_listener.h"
#include "services/rollout/http/served_model.h"

namespace hone {

class Api final : public ApiServer, HttpHandler {
 public:
  // It answers from now on.
  Api(std::unique_ptr<HttpListener> listener, ServedModel model, std::shared_ptr<ApiPort> port,
      int most_requests, Metrics& metrics);
  ~Api() override;

  // As a client is given it, ending in /v1.
  std::string base_url() const;

 private:
  class OpenRequest;

  std::optional<HttpResponse> Screen(const IncomingRequest& request) override;
  HttpResponse Post(const IncomingRequest& request) override;
  HttpResponse Failure(int status) override;

  HttpResponse Get(std::string_view path);
  absl::StatusOr<HttpResponse> Complete(const IncomingRequest& request);
  absl::Status Advance(Generation& generation, const std::function<bool()>& client_left);
  void Stream(Generation& generation, const std::function<bool()>& client_left,
              const HttpResponse::Write& write);
  HttpResponse Refuse(const absl::Status& status, int http_status = 0);

  const Address address_;
  const std::string token_;
  const ServedModel model_;
  const std::shared_ptr<ApiPort> port_;
  const int most_requests_;
  const int64_t created_;
  std::atomic<int> open_requests_ = 0;
  std::atomic<bool> stopping_ = false;

  const Metrics& metrics_;
  prometheus::Counter& requests_;
  prometheus::Counter& errors_;
  prometheus::Counter& prompt_tokens_;
  prometheus::Counter& completion_tokens_;
  prometheus::Gauge& open_gauge_;

  std::unique_ptr<HttpListener> listener_;
};

}  // namespace hone
