#include "common/hub/hub_client.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/etag.h"
#include "common/hub/progress_bar.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxListingBytes = 32 << 20;
constexpr int kTriesWithoutProgress = 3;

absl::Status Refusal(const HttpReply& reply, RepositoryKind kind) {
  const bool model = kind == RepositoryKind::kModel;
  const std::string_view noun = model ? "model" : "dataset";
  const std::string code = reply.Header("x-error-code");
  if (code == "GatedRepo") {
    return BadInput("the ", noun, " is gated; accept its terms on the hub, and set HF_TOKEN");
  }
  if (code == "RevisionNotFound")
    return BadInput("no such revision", model ? "; check model.revision" : "");
  if (code == "EntryNotFound") return BadInput("no such file");
  // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    return BadInput("no such ", noun, " (HTTP ", reply.status,
                    "), and no folder has that name; check it, or set HF_TOKEN if it is private");
  }
  return absl::UnavailableError(absl::StrCat("HTTP ", reply.status));
}

int64_t SizeOnDisk(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = file_size(file, error);
  return error ? 0 : static_cast<int64_t>(size);
}

absl::Status WriteAt(int file, std::string_view bytes, int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file, bytes.data(), bytes.size(), offset);
    if (written < 0) return absl::ErrnoToStatus(errno, "cannot write to the cache");
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCommit(std::string_view revision) {
  return revision.size() == 40 && std::ranges::all_of(revision, absl::ascii_isxdigit);
}

HubClient::HubClient(const HubSettings& settings, std::string repository, RepositoryKind kind)
    : endpoint_(settings.endpoint),
      repository_(std::move(repository)),
      kind_(kind),
      http_(settings.token, settings.stall) {}

absl::StatusOr<HttpReply> HubClient::Send(const HttpRequest& request, std::string_view what) {
  absl::StatusOr<HttpReply> reply = http_.Send(request);
  if (reply.ok() && reply->status < 400) return reply;
  return WithContext(reply.ok() ? Refusal(*reply, kind_) : reply.status(),
                     absl::StrCat("cannot get ", what, " of ", repository_, " from ", endpoint_));
}

absl::StatusOr<Revision> HubClient::FindRevision(const std::string& revision,
                                                 absl::Duration deadline) {
  std::string body;
  const std::string_view api = kind_ == RepositoryKind::kModel ? "/api/models/" : "/api/datasets/";
  const HttpRequest request{
      .url = absl::StrCat(endpoint_, api, repository_, "/revision/", PercentEncode(revision)),
      .deadline = deadline,
      .on_body = [&body](int, std::string_view piece) {
        body += piece;
        return body.size() <= kMaxListingBytes ? absl::OkStatus()
                                               : absl::UnavailableError("the reply is too large");
      }};
  HONE_RETURN_IF_ERROR(Send(request, absl::StrCat("revision ", Quoted(revision))).status());
  const Json listing = ParseJson(body).value_or(nullptr);
  const Json& commit = Member(listing, "sha");
  if (!commit.is_string() || !IsCommit(commit.get<std::string>())) {
    return absl::UnavailableError(
        absl::StrCat(endpoint_, " did not answer as a Hugging Face hub does; check HF_ENDPOINT"));
  }
  Revision found{.commit = commit.get<std::string>()};
  for (const Json& sibling : Member(listing, "siblings")) {
    const Json& name = Member(sibling, "rfilename");
    if (name.is_string()) found.files.insert(name.get<std::string>());
  }
  return found;
}

absl::StatusOr<RemoteFile> HubClient::FindFile(const std::string& commit, const std::string& name) {
  const std::string_view root = kind_ == RepositoryKind::kModel ? "/" : "/datasets/";
  const std::string path = absl::StrReplaceAll(PercentEncode(name), {{"%2F", "/"}});
  RemoteFile file{
      .name = name,
      .url = absl::StrCat(endpoint_, root, repository_, "/resolve/", commit, "/", path)};
  // A large file's facts are on the hub's redirect to its storage, and a small one's at the end.
  HttpRequest request{.url = file.url, .head = true, .follow_redirects = false};
  HONE_ASSIGN_OR_RETURN(HttpReply reply, Send(request, name));
  if (reply.status >= 300 && reply.Header("x-linked-size").empty()) {
    request.follow_redirects = true;
    HONE_ASSIGN_OR_RETURN(HttpReply last, Send(request, name));
    if (reply.headers.contains("x-linked-etag")) {
      last.headers["x-linked-etag"] = reply.Header("x-linked-etag");
    }
    reply = std::move(last);
  }
  const auto linked_or = [&reply](const std::string& linked, const std::string& plain) {
    return reply.Header(reply.headers.contains(linked) ? linked : plain);
  };
  file.etag = absl::StripPrefix(linked_or("x-linked-etag", "etag"), "W/");
  std::erase(file.etag, '"');
  const auto safe = [](char c) { return absl::ascii_isalnum(c) || c == '-'; };
  if (file.etag.empty() || !std::ranges::all_of(file.etag, safe) ||
      !absl::SimpleAtoi(linked_or("x-linked-size", "content-length"), &file.bytes) ||
      file.bytes < 0) {
    return absl::UnavailableError(
        absl::StrCat(endpoint_, " gave no usable etag and size for ", name, " of ", repository_));
  }
  return file;
}

absl::Status HubClient::Continue(const RemoteFile& file, const fs::path& partial) {
  const int out = open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (out < 0) return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", partial.string()));
  const absl::Cleanup closer = [out] { close(out); };
  int64_t position = SizeOnDisk(partial);
  if (position < file.bytes) {
    ProgressBar bar(Printable(file.name), file.bytes, position);
    bool first = true;
    const auto on_body = [&](int status, std::string_view piece) {
      if (std::exchange(first, false) && status == 200) position = 0;  // the range was ignored
      if (position + std::ssize(piece) > file.bytes) {
        return absl::DataLossError("it is longer than the hub said");
      }
      HONE_RETURN_IF_ERROR(WriteAt(out, piece, position));
      position += std::ssize(piece);
      bar.Update(position);
      return absl::OkStatus();
    };
    HONE_RETURN_IF_ERROR(
        Send({.url = file.url, .first_byte = position, .on_body = on_body}, file.name).status());
  }
  if (position < file.bytes) {
    return absl::UnavailableError(absl::StrCat(endpoint_, " sent only ", position, " of the ",
                                               file.bytes, " bytes of ", file.name));
  }
  if (position > file.bytes || !MatchesEtag(partial, file.etag)) {
    return absl::DataLossError(absl::StrCat(file.name, " of ", repository_, " from ", endpoint_,
                                            " does not match its hash"));
  }
  return fsync(out) == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, partial.string());
}

absl::StatusOr<std::string> HubClient::ReadRange(const RemoteFile& file, int64_t first,
                                                 int64_t count) {
  std::string bytes;
  const auto on_body = [&](int status, std::string_view piece) {
    bytes += piece;
    return status == 206 && std::ssize(bytes) <= count
               ? absl::OkStatus()
               : absl::UnavailableError("it ignores ranges");
  };
  HONE_RETURN_IF_ERROR(Send({.url = file.url,
                             .first_byte = first,
                             .last_byte = first + count - 1,
                             .on_body = on_body},
                            file.name)
                           .status());
  if (std::ssize(bytes) == count) return bytes;
  return absl::UnavailableError(absl::StrCat(endpoint_, " sent too little of ", file.name));
}

absl::Status HubClient::Download(const RemoteFile& file, const fs::path& partial) {
  int64_t furthest = SizeOnDisk(partial);
  for (int tries = 1;; ++tries) {
    absl::Status status = Continue(file, partial);
    if (absl::IsDataLoss(status)) {
      unlink(partial.c_str());
    } else if (!absl::IsUnavailable(status)) {
      return status;
    }
    if (const int64_t size = SizeOnDisk(partial); size > furthest) {
      furthest = size;
      tries = 0;
    }
    if (tries == kTriesWithoutProgress) return status;
    absl::SleepFor(absl::Milliseconds(300) * tries);
  }
}

}  // namespace hone
