#include "services/rollout/http/http_listener.h"

#include <system_error>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "httplib.h"
#include "services/rollout/http/limits.h"

namespace hone {
namespace {

using Handled = httplib::Server::HandlerResponse;

// Longer than the 5 s for which the usual clients keep an idle connection, so that they close it.
constexpr int kIdleSeconds = 10;
constexpr int kStalledReaderSeconds = 30;

// The library's pool may leave a connection of a burst waiting behind ones that last for minutes.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(int most) : most_(most) {}

  bool enqueue(std::function<void()> serve) override {
    const absl::MutexLock lock(mutex_);
    if (running_ >= most_) return false;
    try {
      std::thread([this, serve = std::move(serve)] {
        serve();
        const absl::MutexLock finished(mutex_);
        --running_;
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++running_;
    return true;
  }

  void shutdown() override {
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(+[](int* running) { return *running == 0; }, &running_));
  }

 private:
  const int most_;
  absl::Mutex mutex_;
  int running_ = 0;
};

IncomingRequest View(const httplib::Request& request) {
  return {.method = request.method == "HEAD" ? "GET" : std::string_view(request.method),
          .path = request.path,
          .body = request.body,
          .header = [&request](const char* name) { return request.get_header_value(name); },
          .client_left = request.is_connection_closed};
}

void Send(HttpResponse from, httplib::Response& to) {
  to.status = from.status;
  if (!from.stream) return to.set_content(std::move(from.body), from.content_type);
  to.set_header("Cache-Control", "no-cache");
  const auto provide = [stream = std::move(from.stream)](size_t, httplib::DataSink& sink) {
    try {
      // To the library, an empty write ends the body.
      stream([&](std::string_view text) {
        return text.empty() || sink.write(text.data(), text.size());
      });
    } catch (const std::exception&) {
      return false;  // the library catches nothing here
    }
    sink.done();
    return true;
  };
  to.set_chunked_content_provider(from.content_type, provide);
}

}  // namespace

class HttpListener::Server final : public httplib::Server {
 public:
  ~Server() override {
    if (svr_sock_ != INVALID_SOCKET) close(svr_sock_);  // it was never started
  }

  // The library's backlog of 5 would stall a burst of clients for seconds.
  void WidenBacklog() { ::listen(svr_sock_, SOMAXCONN); }
};

absl::StatusOr<std::unique_ptr<HttpListener>> HttpListener::Bind(const Address& address) {
  auto server = std::make_unique<Server>();
  // The library's default, SO_REUSEPORT, would let two servers share a port unnoticed.
  server->set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  Address bound = address;
  if (address.port == 0) {
    bound.port = server->bind_to_any_port(address.host);
  } else if (!server->bind_to_port(address.host, address.port)) {
    bound.port = -1;
  }
  if (bound.port < 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address.ToString(), "; is the port in use?"));
  }
  server->WidenBacklog();
  return absl::WrapUnique(new HttpListener(std::move(server), bound));
}

HttpListener::HttpListener(std::unique_ptr<Server> server, Address address)
    : server_(std::move(server)), address_(std::move(address)) {}

HttpListener::~HttpListener() {
  if (!thread_.joinable()) return;
  server_->wait_until_ready();  // an earlier stop() would be missed
  server_->stop();
  thread_.join();
}

void HttpListener::Start(HttpHandler& handler, int most_connections) {
  using httplib::Request;
  using httplib::Response;
  server_->new_task_queue = [most_connections] { return new ConnectionThreads(most_connections); };
  server_->set_tcp_nodelay(true);
  server_->set_keep_alive_timeout(kIdleSeconds);
  server_->set_write_timeout(kStalledReaderSeconds);
  server_->set_payload_max_length(kMostBodyBytes);
  server_->set_pre_routing_handler([&handler](const Request& request, Response& response) {
    std::optional<HttpResponse> answer = handler.Screen(View(request));
    if (!answer) return Handled::Unhandled;
    Send(*std::move(answer), response);
    return Handled::Handled;
  });
  server_->Post(".*", [&handler](const Request& request, Response& response) {
    Send(handler.Post(View(request)), response);
  });
  server_->set_error_handler([&handler](const Request&, Response& response) {
    if (!response.body.empty()) return Handled::Unhandled;
    Send(handler.Failure(response.status), response);
    return Handled::Handled;
  });
  thread_ = std::thread([this] { server_->listen_after_bind(); });
}

}  // namespace hone
