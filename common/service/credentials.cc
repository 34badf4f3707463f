#include "common/service/credentials.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

// gRPC would say only that it cannot listen or connect.
absl::Status CheckTls(const TlsFiles& files) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> owner(SSL_CTX_new(TLS_method()),
                                                                SSL_CTX_free);
  SSL_CTX* context = owner.get();
  // It would otherwise ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const auto refuse = [](const auto&... what) {
    const char* reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return BadInput(what..., " (", reason != nullptr ? reason : "unreadable", ")");
  };
  const bool trusts = !files.authority.empty();
  if (trusts && SSL_CTX_load_verify_file(context, files.authority.c_str()) != 1) {
    return refuse("--tls-ca: ", files.authority, " is not a PEM certificate");
  }
  if (files.certificate.empty()) return absl::OkStatus();
  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
    return refuse("--tls-cert: ", files.certificate, " is not a PEM certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return refuse("--tls-key: ", files.key, " is not the unencrypted PEM key of --tls-cert");
  }
  if (trusts && SSL_CTX_build_cert_chain(context, SSL_BUILD_CHAIN_FLAG_UNTRUSTED) != 1) {
    return refuse("--tls-cert: ", files.certificate, " has expired, or --tls-ca did not sign it");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadPem(std::string_view flag, const std::string& file) {
  if (file.empty()) return std::string();
  const absl::StatusOr<std::string> text = ReadFile(file);
  return text.ok() ? text : BadInput(flag, ": ", text.status().message());
}

}  // namespace

absl::StatusOr<Credentials> LoadCredentials(const TlsFiles& files) {
  Credentials credentials = {.token = AccessToken()};
  if (!std::ranges::all_of(credentials.token, absl::ascii_isprint)) {
    return BadInput("HONE_TOKEN travels in a header, so it must be one line of ASCII");
  }
  if (files.certificate.empty() != files.key.empty()) {
    return BadInput("--tls-cert and --tls-key need each other");
  }
  if (files.certificate.empty() && files.authority.empty()) return credentials;
  HONE_ASSIGN_OR_RETURN(credentials.certificate, ReadPem("--tls-cert", files.certificate));
  HONE_ASSIGN_OR_RETURN(credentials.key, ReadPem("--tls-key", files.key));
  HONE_ASSIGN_OR_RETURN(credentials.authority, ReadPem("--tls-ca", files.authority));
  HONE_RETURN_IF_ERROR(CheckTls(files));
  return credentials;
}

std::string AccessToken() {
  const char* token = std::getenv("HONE_TOKEN");
  return token == nullptr ? "" : std::string(absl::StripAsciiWhitespace(token));
}

bool BearsToken(std::string_view authorization, std::string_view token) {
  constexpr std::string_view kScheme = "Bearer ";
  return absl::StartsWithIgnoreCase(authorization, kScheme) &&
         authorization.size() == kScheme.size() + token.size() &&
         CRYPTO_memcmp(authorization.data() + kScheme.size(), token.data(), token.size()) == 0;
}

}  // namespace hone
