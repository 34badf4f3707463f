#include "common/base/printable.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace hone {

std::string Printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const unsigned char byte = text[i];
    const unsigned char next = i + 1 < text.size() ? text[i + 1] : 0;
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // U+0080 to U+009F are controls too
      absl::StrAppendFormat(&result, "\\x%02x", next);
      ++i;
    } else if (absl::ascii_iscntrl(byte) && byte != '\n' && byte != '\t') {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string Quoted(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 80);
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;  // whole characters
  return absl::StrCat("'", absl::StrReplaceAll(Printable(text.substr(0, size)), {{"\n", "\\n"}}),
                      size < text.size() ? "...'" : "'");
}

}  // namespace hone
