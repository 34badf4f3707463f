// Some formats write a call's arguments with no quotes. The tool's schema then tells 1 from "1".
#pragma once

#include <string_view>

#include "common/base/json.h"

namespace hone {

// Text that is not of the declared type stays a string. With no declared type, it is whatever it
// parses as. Python's notation is read too, since some templates write that.
Json TypedArgument(const Json& tools, std::string_view tool, std::string_view name,
                   std::string_view text);

// Its `function`, or the tool itself if it is bare. Null if no tool has that name.
const Json* FindTool(const Json& tools, std::string_view name);

}  // namespace hone
