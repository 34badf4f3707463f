#include "common/hub/http_client.h"

#include <curl/curl.h>

#include <array>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  absl::Duration stall;
  absl::Time last_data = absl::Now();
  absl::Status stopped;
};

int ReplyStatus(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

size_t OnBody(char* data, size_t, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const int status = ReplyStatus(transfer.curl);
  if ((status != 200 && status != 206) || !transfer.request.on_body) return size;
  transfer.stopped = transfer.request.on_body(status, {data, size});
  transfer.last_data = absl::Now();
  NoteProgress();
  return transfer.stopped.ok() ? size : CURL_WRITEFUNC_ERROR;
}

// libcurl's own low-speed limit averages over several seconds, and so fires late.
int OnTick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (absl::Now() - transfer.last_data < transfer.stall) return 0;
  transfer.stopped =
      absl::UnavailableError(absl::StrCat("no data for ", absl::FormatDuration(transfer.stall)));
  return 1;
}

// libcurl leaves these variables to its callers. This is the order of the curl program.
void TrustCertificates(CURL* curl) {
  const auto use = [curl](const char* variable, CURLoption option) {
    const char* value = std::getenv(variable);
    const bool set = value != nullptr && *value != '\0';
    if (set) curl_easy_setopt(curl, option, value);
    return set;
  };
  if (use("CURL_CA_BUNDLE", CURLOPT_CAINFO)) return;
  use("SSL_CERT_DIR", CURLOPT_CAPATH);
  use("SSL_CERT_FILE", CURLOPT_CAINFO);
}

}  // namespace

std::string HttpReply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(std::string bearer_token, absl::Duration stall)
    : bearer_token_(std::move(bearer_token)),
      stall_(stall),
      curl_(curl_easy_init(), curl_easy_cleanup) {}

void HttpClient::Configure(const HttpRequest& request) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "hone");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  // Else a request that gives up would still wait for its name lookup to end.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(curl, CURLOPT_NOBODY, static_cast<long>(request.head));
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, static_cast<long>(request.follow_redirects));
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, absl::ToInt64Milliseconds(stall_));
  if (request.deadline != absl::InfiniteDuration()) {
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, absl::ToInt64Milliseconds(request.deadline));
  }
  if (request.first_byte > 0 || request.last_byte) {
    const std::string last = request.last_byte ? absl::StrCat(*request.last_byte) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-", last).c_str());
  }
  if (!bearer_token_.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, bearer_token_.c_str());
  }
  TrustCertificates(curl);
}

absl::StatusOr<HttpReply> HttpClient::Send(const HttpRequest& request) {
  CURL* curl = curl_.get();
  if (curl == nullptr) return absl::InternalError("cannot start libcurl");
  Configure(request);
  Transfer transfer{.curl = curl, .request = request, .stall = stall_};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);

  HttpReply reply{.status = ReplyStatus(curl)};
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    reply.headers[absl::AsciiStrToLower(header->name)] = header->value;
  }
  curl_easy_reset(curl);  // it points into this frame
  HONE_RETURN_IF_ERROR(transfer.stopped);
  if (code != CURLE_OK) {
    return absl::UnavailableError(reason[0] != '\0' ? reason.data() : curl_easy_strerror(code));
  }
  return reply;
}

std::string PercentEncode(std::string_view text) {
  const std::string terminated(text);
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, terminated.c_str(), static_cast<int>(terminated.size())),
      curl_free);
  return encoded ? encoded.get() : "";
}

}  // namespace hone
