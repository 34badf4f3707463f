// A model's tokenizer and chat template, giving the ids that transformers gives.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace hone {

// Immutable, so threads may share one.
class Tokenizer {
 public:
  // Reads tokenizer.json and its neighbours. A `chat_template` (Jinja text) replaces the folder's.
  static absl::StatusOr<std::shared_ptr<const Tokenizer>> Load(
      const std::filesystem::path& folder, const std::string& chat_template = "");
  ~Tokenizer();

  // Plain text wants the tokens that the tokenizer adds, such as BOS. A rendered chat has them.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens) const;

  // Always valid UTF-8. Ids that the tokenizer lacks, in a padded vocabulary, give no text.
  std::string Decode(std::span<const int32_t> ids, bool skip_special_tokens = true) const;

  bool has_chat_template() const;

  // Renders a JSON array of messages, and opens the assistant's turn.
  absl::StatusOr<std::string> RenderChat(std::string_view messages_json, bool thinking) const;

  std::optional<int32_t> eos_token_id() const;

  // Writes the tokenizer's files and the chat template in use, as AutoTokenizer reads them.
  absl::Status Save(const std::filesystem::path& folder) const;

 private:
  struct Parts;
  explicit Tokenizer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace hone
