// Ratcliff and Obershelp's measure of how alike two texts are.
#pragma once

#include <string_view>

namespace hone {

// Python's `difflib.SequenceMatcher(None, a, b).ratio()`, for UTF-8 text.
double Similarity(std::string_view a, std::string_view b);

}  // namespace hone
