#include "services/rollout/http/api.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/rollout/http/access.h"
#include "services/rollout/http/errors.h"
#include "services/rollout/http/limits.h"
#include "services/rollout/http/response_writer.h"

namespace hone {
namespace {

constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kPlainPath = "/v1/completions";
// How soon a request notices that its client has left, or that the server is stopping.
constexpr absl::Duration kPatience = absl::Milliseconds(100);

absl::Status NoSuchRoute(std::string_view method, std::string_view path) {
  return absl::NotFoundError(absl::StrCat("there is no ", method, " ", Quoted(path),
                                          "; the API has GET /v1/models, POST ", kPlainPath,
                                          " and POST ", kChatPath));
}

}  // namespace

// Holds one of the places for a request, until the last byte of its response.
class Api::OpenRequest {
 public:
  explicit OpenRequest(Api& api)
      : api_(api), admitted_(++api.open_requests_ <= api.most_requests_) {
    api_.open_gauge_.Increment();
  }
  OpenRequest(const OpenRequest&) = delete;

  ~OpenRequest() {
    if (generation) {
      api_.prompt_tokens_.Increment(static_cast<double>(generation->usage().prompt_tokens));
      api_.completion_tokens_.Increment(static_cast<double>(generation->usage().completion_tokens));
      generation.reset();
    }
    --api_.open_requests_;
    api_.open_gauge_.Decrement();
  }

  bool admitted() const { return admitted_; }

  std::unique_ptr<Generation> generation;

 private:
  Api& api_;
  const bool admitted_;
};

Api::Api(std::unique_ptr<HttpListener> listener, ServedModel model, std::shared_ptr<ApiPort> port,
         int most_requests, Metrics& metrics)
    : address_(listener->address()),
      token_(AccessToken()),
      model_(std::move(model)),
      port_(std::move(port)),
      most_requests_(most_requests),
      created_(absl::ToUnixSeconds(absl::Now())),
      metrics_(metrics),
      requests_(metrics.Counter("hone_api_requests_total", "Requests for completions.")),
      errors_(metrics.Counter("hone_api_errors_total", "Requests that were refused or cut off.")),
      prompt_tokens_(metrics.Counter("hone_api_prompt_tokens_total", "Tokens of prompts.")),
      completion_tokens_(
          metrics.Counter("hone_api_completion_tokens_total", "Tokens of completions.")),
      open_gauge_(metrics.Gauge("hone_api_open_requests", "Requests in progress.")),
      listener_(std::move(listener)) {
  listener_->Start(*this, most_requests + kSpareConnections);
}

Api::~Api() {
  stopping_ = true;
  listener_.reset();
}

std::string Api::base_url() const { return absl::StrCat("http://", address_.ToString(), "/v1"); }

std::optional<HttpResponse> Api::Screen(const IncomingRequest& request) {
  if (request.method == "GET" && request.path == "/health") {
    return HttpResponse{.content_type = "text/plain", .body = "ok\n"};
  }
  if (const absl::Status status = CheckAccess(request, address_, token_); !status.ok()) {
    return Refuse(status);
  }
  if (request.method == "GET") return Get(request.path);
  if (request.method != "POST" || (request.path != kChatPath && request.path != kPlainPath)) {
    return Refuse(NoSuchRoute(request.method, request.path));
  }
  requests_.Increment();
  if (!PostsJson(request)) return Refuse(BadInput("Content-Type must be application/json"), 415);
  if (uint64_t size = 0;
      absl::SimpleAtoi(request.header("Content-Length"), &size) && size > kMostBodyBytes) {
    return Failure(413);
  }
  return std::nullopt;
}

HttpResponse Api::Get(std::string_view path) {
  if (path == "/metrics") {
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = metrics_.Render()};
  }
  const auto describe = [this](std::string_view name) -> Json {
    return {{"id", name},
            {"object", "model"},
            {"created", created_},
            {"owned_by", "hone"},
            {"max_model_len", port_->context_tokens()}};
  };
  if (path == "/v1/models") {
    Json list = {{"object", "list"}};
    for (const std::string& name : model_.names) list["data"].push_back(describe(name));
    return {.body = DumpJson(list)};
  }
  if (!absl::ConsumePrefix(&path, "/v1/models/")) return Refuse(NoSuchRoute("GET", path));
  const absl::Status known = CheckModelName(model_, path);
  return known.ok() ? HttpResponse{.body = DumpJson(describe(path))} : Refuse(known);
}

HttpResponse Api::Post(const IncomingRequest& request) {
  absl::StatusOr<HttpResponse> response = Complete(request);
  return response.ok() ? *std::move(response) : Refuse(response.status());
}

absl::StatusOr<HttpResponse> Api::Complete(const IncomingRequest& request) {
  const auto open = std::make_shared<OpenRequest>(*this);
  if (!open->admitted()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is at its limit of ", most_requests_, " open requests"));
  }
  HONE_ASSIGN_OR_RETURN(
      CompletionRequest asked,
      ReadCompletionRequest(request.body, request.path == kChatPath, model_, *port_));
  HONE_ASSIGN_OR_RETURN(open->generation, Generation::Start(std::move(asked), model_, *port_));
  Generation& generation = *open->generation;
  if (generation.request().stream) {
    return HttpResponse{.content_type = "text/event-stream",
                        .stream = [this, open, left = request.client_left](const auto& write) {
                          Stream(*open->generation, left, write);
                        }};
  }
  while (!generation.done()) HONE_RETURN_IF_ERROR(Advance(generation, request.client_left));
  return HttpResponse{.body = ResponseWriter(model_, generation).Whole()};
}

absl::Status Api::Advance(Generation& generation, const std::function<bool()>& client_left) {
  if (stopping_) return absl::UnavailableError("the server is stopping");
  if (client_left()) return absl::CancelledError("the client closed the connection");
  return generation.Advance(kPatience);
}

void Api::Stream(Generation& generation, const std::function<bool()>& client_left,
                 const HttpResponse::Write& write) {
  ResponseWriter writer(model_, generation);
  while (!generation.done()) {
    const absl::Status status = Advance(generation, client_left);
    if (status.ok() && write(writer.Events())) continue;
    errors_.Increment();
    if (!status.ok()) write(Event(ErrorJson(status)));
    return;
  }
  write(kLastEvent);
}

HttpResponse Api::Failure(int status) {
  if (status >= 500) return Refuse(absl::InternalError("the server failed"), status);
  return Refuse(status == 413
                    ? BadInput("the request's body is larger than the limit of ",
                               kMostBodyBytes >> 20, " MiB")
                    : BadInput("the request is not valid HTTP, or passes a limit of size"),
                status);
}

HttpResponse Api::Refuse(const absl::Status& status, int http_status) {
  errors_.Increment();
  return ErrorResponse(status, http_status);
}

}  // namespace hone
