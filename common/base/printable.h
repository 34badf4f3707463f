// Shows users' and models' text in a terminal as text, never as commands to the terminal.
#pragma once

#include <string>
#include <string_view>

namespace hone {

// Writes control characters, but for newlines and tabs, as `\x1b`.
std::string Printable(std::string_view text);

// A value for an error message: in quotes, on one line, and cut short if it is long.
std::string Quoted(std::string_view text);

}  // namespace hone
