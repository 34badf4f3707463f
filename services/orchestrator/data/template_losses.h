// Finds what a chat template loses of a row, which would otherwise go unnoticed.
#pragma once

#include <string_view>
#include <vector>

#include "services/orchestrator/data/chat_format.h"

namespace hone {

// Each follows the words "the chat template". `chat` is what `format` made of `conversation`.
std::vector<std::string_view> TemplateLosses(const ChatFormat& format,
                                             const Conversation& conversation,
                                             const RenderedChat& chat);

}  // namespace hone
