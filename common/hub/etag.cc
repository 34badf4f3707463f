#include "common/hub/etag.h"

#include <openssl/evp.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/progress.h"

namespace hone {

bool MatchesEtag(const std::filesystem::path& file, std::string_view etag) {
  const bool git_blob = etag.size() == 40;
  if ((!git_blob && etag.size() != 64) || !std::ranges::all_of(etag, absl::ascii_isxdigit)) {
    return true;
  }
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), git_blob ? EVP_sha1() : EVP_sha256());
  if (git_blob) {
    std::error_code error;
    const std::string header = absl::StrCat("blob ", file_size(file, error));
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);  // with its closing NUL
  }
  std::ifstream stream(file, std::ios::binary);
  std::string block(1 << 20, '\0');
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    EVP_DigestUpdate(hash.get(), block.data(), stream.gcount());
    NoteProgress();
  }
  std::string digest(etag.size() / 2, '\0');
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::EqualsIgnoreCase(absl::BytesToHexString(digest), etag);
}

}  // namespace hone
