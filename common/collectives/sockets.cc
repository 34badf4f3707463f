#include "common/collectives/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {
namespace {

// A socket for the first of the host's addresses with which `use` works. IPv4 comes first, so that
// the ranks agree on a family, as Gloo needs.
absl::StatusOr<int> Open(const MeetingPoint& where, int type, std::string_view verb,
                         absl::FunctionRef<bool(int, const addrinfo&)> use) {
  const addrinfo hints = {.ai_socktype = type};
  addrinfo* found = nullptr;
  const int code =
      getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &found);
  if (code != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot find the host '", where.host, "': ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  int first_error = 0;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
      if (address->ai_family != family) continue;
      const int descriptor = socket(family, type | SOCK_CLOEXEC, 0);
      if (descriptor >= 0 && use(descriptor, *address)) return descriptor;
      // That is how a connect's timeout shows.
      if (first_error == 0) first_error = errno == EINPROGRESS ? ETIMEDOUT : errno;
      close(descriptor);
      // Listening on the host's other address would leave two hosts with one name.
      if (first_error == EADDRINUSE) break;
    }
    if (first_error == EADDRINUSE) break;
  }
  return absl::UnavailableError(absl::StrCat("cannot ", verb, " ", ToString(where), ": ",
                                             std::generic_category().message(first_error)));
}

bool Connect(int descriptor, const addrinfo& address) {
  return connect(descriptor, address.ai_addr, address.ai_addrlen) == 0;
}

MeetingPoint OwnEnd(int descriptor) {
  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  getsockname(descriptor, address, &size);
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "0";
  getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host, std::stoi(port)};
}

}  // namespace

std::string ToString(const MeetingPoint& where) {
  return absl::StrContains(where.host, ':') ? absl::StrCat("[", where.host, "]:", where.port)
                                            : absl::StrCat(where.host, ":", where.port);
}

absl::StatusOr<Listener> Listen(const MeetingPoint& where) {
  const auto listen_on = [](int descriptor, const addrinfo& address) {
    const int on = 1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    return bind(descriptor, address.ai_addr, address.ai_addrlen) == 0 &&
           listen(descriptor, SOMAXCONN) == 0;
  };
  HONE_ASSIGN_OR_RETURN(const int descriptor, Open(where, SOCK_STREAM, "listen on", listen_on));
  return Listener{descriptor, OwnEnd(descriptor).port};
}

absl::Status Knock(const MeetingPoint& where, absl::Duration patience) {
  const auto connect_soon = [limit = absl::ToTimeval(patience)](int descriptor,
                                                                const addrinfo& address) {
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    return Connect(descriptor, address);
  };
  HONE_ASSIGN_OR_RETURN(const int descriptor, Open(where, SOCK_STREAM, "reach", connect_soon));
  close(descriptor);
  return absl::OkStatus();
}

absl::StatusOr<std::string> LocalAddressToward(const std::string& host) {
  HONE_ASSIGN_OR_RETURN(const int descriptor, Open({host, 9}, SOCK_DGRAM, "route to", Connect));
  std::string address = OwnEnd(descriptor).host;
  close(descriptor);
  return address;
}

}  // namespace hone
