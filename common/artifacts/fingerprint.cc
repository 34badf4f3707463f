#include "common/artifacts/fingerprint.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <fstream>
#include <memory>

#include "absl/strings/escaping.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::StatusOr<std::string> HashFile(const std::string& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr);
  std::ifstream file(path, std::ios::binary);
  std::string block(1 << 16, '\0');
  while (file.read(block.data(), block.size()).gcount() > 0) {
    EVP_DigestUpdate(hash.get(), block.data(), file.gcount());
  }
  if (!file.eof()) return BadInput("cannot read ", path);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

}  // namespace

absl::StatusOr<Fingerprints> FingerprintData(const v1::RunSpec& spec) {
  Fingerprints fingerprints;
  HONE_ASSIGN_OR_RETURN(fingerprints["data.path"], HashFile(spec.data().path()));
  if (spec.has_eval()) {
    HONE_ASSIGN_OR_RETURN(fingerprints["eval.data.path"], HashFile(spec.eval().data().path()));
  }
  return fingerprints;
}

}  // namespace hone
