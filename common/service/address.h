// HOST:PORT addresses, and the rule that services stay on loopback unless told otherwise.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

struct Address {
  std::string host;  // an IPv6 address has no brackets here
  int port = 0;

  // A name other than "localhost" does not count, whatever it resolves to.
  bool IsLoopback() const;
  std::string ToString() const;
};

absl::StatusOr<Address> ParseAddress(std::string_view text, bool allow_remote);

}  // namespace hone
