// Finds where values lie in JSON text that may be cut short, without parsing them.
#pragma once

#include <string_view>
#include <vector>

namespace hone {

// The length of the value that `text` starts with, or npos if it does not end there.
size_t ValueLength(std::string_view text);

struct JsonMember {
  std::string_view key;    // without its quotes
  std::string_view value;  // to the end of the text, if it is cut short
};

// `text` is the inside of an object, from after its opening brace or after a member.
std::vector<JsonMember> ListMembers(std::string_view text);

}  // namespace hone
