// What the API knows of its model, besides the engine: its names, its text formats and its
// defaults.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/text/reply_parser.h"
#include "common/text/tokenizer.h"
#include "common/text/turn_marks.h"

namespace hone {

// For what a request leaves out.
struct RequestDefaults {
  double temperature = 1;
  double top_p = 1;
  int64_t top_k = 0;
  std::optional<int64_t> max_tokens;
  std::optional<bool> thinking;
};

struct ServedModel {
  explicit ServedModel(std::shared_ptr<const Tokenizer> text);

  std::shared_ptr<const Tokenizer> tokenizer;
  ReplyParser parser;
  CallStyle call_style;
  std::vector<std::string> names;  // the first is the default
  std::vector<int32_t> stop_token_ids;
  RequestDefaults defaults;
  bool live = false;  // a run is changing the weights
};

// From the folder's generation_config.json, if it has one. It warns of what it cannot apply.
absl::StatusOr<RequestDefaults> ReadRequestDefaults(const std::filesystem::path& folder);

}  // namespace hone
