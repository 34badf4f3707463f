// The ways in which models write tool calls.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace hone {

using ToolCalls = std::vector<Json>;

struct CallSyntax {
  std::string_view opening;
  // All of its tags, run together. Any of them may be a special token.
  std::string_view tags;
  // Takes one block of calls off the front of `text`, which starts with the opening. Nothing if the
  // block is malformed, and `text` is then unspecified.
  std::optional<ToolCalls> (*take)(std::string_view& text, const Json& tools);
  // No tag marks a call, so only the start of a reply can be one.
  bool bare = false;
};

std::span<const CallSyntax> CallSyntaxes();

}  // namespace hone
