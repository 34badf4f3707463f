// A SHA-256 of bytes that come in pieces.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace hone {

class Sha256Sum {
 public:
  Sha256Sum();
  static std::string Of(std::string_view bytes);

  void Add(std::string_view bytes);
  // In hex. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace hone
