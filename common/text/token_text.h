// The text of tokens that come one at a time, any of which may hold only part of a character.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/text/tokenizer.h"

namespace hone {

// The pieces are valid UTF-8, and add up to what decoding all the ids at once gives.
class TextDecoder {
 public:
  // `before` are the ids that these follow, since a tokenizer may drop a text's first space.
  explicit TextDecoder(const Tokenizer& tokenizer, std::span<const int32_t> before = {});

  std::string Add(int32_t id);
  std::string Flush();

 private:
  std::string Take(bool whole_characters_only);

  const Tokenizer* tokenizer_;
  std::vector<int32_t> window_;  // the last piece's ids, and then the ones that are held back
  size_t given_ = 0;
};

struct TokenBytes {
  std::string bytes;  // as the token reads in the middle of a text
  bool is_text = true;
};

TokenBytes BytesOf(const Tokenizer& tokenizer, int32_t id);

}  // namespace hone
