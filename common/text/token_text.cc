#include "common/text/token_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

namespace hone {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";
constexpr size_t kContextIds = 4;  // a character is at most four tokens
// Past this many, the bytes are taken for garbage, and not for a character that is still coming.
constexpr size_t kMostHeldIds = 64;

// A byte-level vocabulary writes the bytes that do not print, in order, from U+0100 on.
char ByteOf(int code_point) {
  if (code_point < 0x100) return static_cast<char>(code_point);
  const int rank = code_point - 0x100;
  if (rank <= 0x20) return static_cast<char>(rank);
  return static_cast<char>(rank < 0x43 ? rank - 0x21 + 0x7F : 0xAD);
}

std::string SpelledBytes(const std::string& spelling) {
  std::string bytes;
  if (spelling.size() == 6 && spelling.starts_with("<0x") &&
      absl::HexStringToBytes(spelling.substr(3, 2), &bytes)) {
    return bytes;
  }
  for (size_t i = 0; i < spelling.size(); ++i) {
    const auto lead = static_cast<unsigned char>(spelling[i]);
    if (lead >= 0xC6) return "";  // not a byte-level spelling
    bytes += ByteOf(lead < 0x80 ? lead : (lead & 0x1F) << 6 | (spelling[++i] & 0x3F));
  }
  return bytes;
}

}  // namespace

TextDecoder::TextDecoder(const Tokenizer& tokenizer, std::span<const int32_t> before)
    : tokenizer_(&tokenizer),
      window_(before.end() - std::min(before.size(), kContextIds), before.end()),
      given_(window_.size()) {}

std::string TextDecoder::Add(int32_t id) {
  window_.push_back(id);
  return Take(/*whole_characters_only=*/window_.size() - given_ < kMostHeldIds);
}

std::string TextDecoder::Flush() {
  return window_.size() == given_ ? "" : Take(/*whole_characters_only=*/false);
}

std::string TextDecoder::Take(bool whole_characters_only) {
  const auto decode = [this](std::span<const int32_t> ids) {
    return tokenizer_->Decode(ids, /*skip_special_tokens=*/false);
  };
  const std::string text = decode(window_);
  if (whole_characters_only && text.ends_with(kReplacement)) return "";
  const std::string given = decode(std::span(window_).first(given_));
  window_.erase(window_.begin(), window_.begin() + given_);
  given_ = window_.size();
  return text.starts_with(given) ? text.substr(given.size()) : decode(window_);
}

TokenBytes BytesOf(const Tokenizer& tokenizer, int32_t id) {
  const std::array twice = {id, id};
  const std::string alone = tokenizer.Decode({&id, 1}, /*skip_special_tokens=*/false);
  if (absl::StrContains(alone, kReplacement)) {
    const std::string bytes = SpelledBytes(tokenizer.Entry(id).spelling);
    return {bytes.empty() ? alone : bytes, /*is_text=*/bytes.empty()};
  }
  const std::string both = tokenizer.Decode(twice, /*skip_special_tokens=*/false);
  return {both.starts_with(alone) ? both.substr(alone.size()) : alone};
}

}  // namespace hone
