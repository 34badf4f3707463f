// The log-probs of given tokens, for `hone score` and the API's prompts.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <vector>

#include "common/model/decoder.h"
#include "services/rollout/api_port.h"

namespace hone {

// One log-prob for each token after the first. `adapter` may be null.
std::vector<float> ScoreSequence(const Decoder& decoder, const Adapter* adapter,
                                 const std::vector<int64_t>& ids, float temperature = 1);

// The same at temperature 1, with that many of the likeliest tokens in each one's place.
std::vector<ScoredToken> ScorePrompt(const Decoder& decoder, const Adapter* adapter,
                                     const std::vector<int32_t>& ids, int32_t top_logprobs);

// Reads a sequence of ids from each line, and writes {"logprobs": [...]} for it.
absl::Status ScoreLines(const std::filesystem::path& model, bool nf4,
                        const std::optional<std::filesystem::path>& adapter, std::istream& in,
                        std::ostream& out);

}  // namespace hone
