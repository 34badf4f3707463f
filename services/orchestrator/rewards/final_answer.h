// Finds the one final answer of a worked solution, whether a model or a person wrote it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "services/orchestrator/rewards/quantity.h"

namespace hone {

// A number, or anything else as text with its spacing and decoration removed.
using FinalAnswer = std::variant<Quantity, std::string>;

// docs/rewards.md gives the order in which the ways to mark an answer are tried. With
// `expect_text`, words after "the answer is" count even in a text that has numbers elsewhere.
std::optional<FinalAnswer> FindFinalAnswer(std::string_view text, bool expect_text = false);

bool SameAnswer(const FinalAnswer& a, const FinalAnswer& b);

}  // namespace hone
