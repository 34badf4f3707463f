// What to tell someone who wrote a key that the schema lacks.
#pragma once

#include <string>
#include <string_view>

#include "google/protobuf/descriptor.h"

namespace hone {

// Names the nearest key of the section, else the same key in another section, else all the
// section's keys. `prefix` is the section's own key with its dot, or empty at the top.
std::string UnknownKeyMessage(const google::protobuf::Descriptor& section,
                              const std::string& prefix, std::string_view key);

}  // namespace hone
