// Turns a request's `prompt`, or its `messages` and `tools`, into token ids.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "services/rollout/http/completion_request.h"
#include "services/rollout/http/parameters.h"

namespace hone {

// It finishes `given` before it tokenizes, so call it after every other parameter has been read.
absl::Status ReadPrompts(RequestParameters& given, const ServedModel& model, int32_t vocab,
                         CompletionRequest& request);

// Nothing unless each item of the list is an id of the vocabulary.
std::optional<std::vector<int32_t>> ReadTokenIds(const Json& list, int32_t vocab);

}  // namespace hone
