#include "services/rollout/http/logprobs_json.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

// JSON has no infinity, and OpenAI writes this for a token that is all but impossible.
Json LogProb(float value) { return std::isnan(value) ? Json() : Json(std::max(value, -9999.0F)); }

// Part of a character is written as OpenAI writes it, `bytes:\xe4`.
std::string Shown(const CompletionRequest& request, int32_t id, const TokenBytes& token) {
  if (request.tokens_as_ids) return absl::StrCat("token_id:", id);
  if (token.is_text) return token.bytes;
  std::string text = "bytes:";
  for (const unsigned char byte : token.bytes) {
    absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
  }
  return text;
}

}  // namespace

Json ChatLogProbs(const Tokenizer& tokenizer, const CompletionRequest& request,
                  const ChoiceNews& news) {
  const auto describe = [&](int32_t id, float logprob) -> Json {
    const TokenBytes token = BytesOf(tokenizer, id);
    return {{"token", Shown(request, id, token)},
            {"logprob", LogProb(logprob)},
            {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
  };
  Json result = {{"content", Json::array()}};
  for (const ScoredToken& token : news.tokens) {
    Json entry = describe(token.id, token.logprob);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const TokenChoice& other : token.top) top.push_back(describe(other.id, other.logprob));
    result["content"].push_back(std::move(entry));
  }
  return result;
}

Json PlainLogProbs(const Tokenizer& tokenizer, const CompletionRequest& request,
                   const ChoiceNews& news, int64_t& offset) {
  Json result;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    result[key] = Json::array();
  }
  for (const auto* list : {&news.echoed, &news.tokens}) {
    for (const ScoredToken& token : *list) {
      const TokenBytes text = BytesOf(tokenizer, token.id);
      const std::string shown = Shown(request, token.id, text);
      Json top;
      for (const TokenChoice& other : token.top) {
        top.emplace(Shown(request, other.id, BytesOf(tokenizer, other.id)), LogProb(other.logprob));
      }
      if (!std::isnan(token.logprob)) top[shown] = LogProb(token.logprob);
      result["tokens"].push_back(shown);
      result["token_logprobs"].push_back(LogProb(token.logprob));
      result["top_logprobs"].push_back(std::move(top));
      result["text_offset"].push_back(offset);
      if (request.skip_special_tokens && tokenizer.Entry(token.id).special) continue;
      offset += std::ranges::count_if(text.bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
    }
  }
  return result;
}

}  // namespace hone
