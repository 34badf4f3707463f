// The token that guards the services, and the certificates that encrypt their traffic.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// What is empty is not in use. The last three are PEM text.
struct Credentials {
  std::string token;
  std::string certificate;  // to serve with, followed by its chain
  std::string key;
  std::string authority;  // that must have signed a service which this one dials
};

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string authority;
};

// With the environment's token. An error names the flag or variable at fault.
absl::StatusOr<Credentials> LoadCredentials(const TlsFiles& files);

// HONE_TOKEN. Empty if it is not set.
std::string AccessToken();

// Of an Authorization header. Its time does not depend on how much of the token is right.
bool BearsToken(std::string_view authorization, std::string_view token);

}  // namespace hone
