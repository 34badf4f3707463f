// The tokens that end a completion.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// The sorted union of the tokenizer's EOS and of `eos_token_id` in config.json and
// generation_config.json. Chat models often name the end of a turn in only one of the three.
absl::StatusOr<std::vector<int32_t>> ReadStopTokens(const std::filesystem::path& folder,
                                                    std::optional<int32_t> tokenizer_eos,
                                                    int64_t vocab);

}  // namespace hone
