#include "services/rollout/http/response_writer.h"

#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/text/cells.h"
#include "services/rollout/http/logprobs_json.h"

namespace hone {
namespace {

std::string NewId(std::string_view prefix) {
  thread_local std::random_device entropy;
  std::string id(prefix);
  for (int i = 0; i < 3; ++i) absl::StrAppend(&id, absl::Hex(entropy(), absl::kZeroPad8));
  return id;
}

}  // namespace

std::string Event(const Json& data) { return absl::StrCat("data: ", DumpJson(data), "\n\n"); }

ResponseWriter::ResponseWriter(const ServedModel& model, Generation& generation)
    : model_(model),
      generation_(generation),
      request_(generation.request()),
      id_(NewId(request_.chat ? "chatcmpl-" : "cmpl-")),
      created_(absl::ToUnixSeconds(absl::Now())),
      written_(generation.choices().size()) {}

std::string ResponseWriter::Whole() {
  Json choices = Json::array();
  for (Choice& choice : generation_.choices()) {
    choices.push_back(ChoiceJson(choices.size(), choice.TakeNews()));
  }
  return DumpJson(Envelope(std::move(choices), /*with_usage=*/true));
}

std::string ResponseWriter::Events() {
  std::string events;
  for (size_t i = 0; i < written_.size(); ++i) {
    const ChoiceNews news = generation_.choices()[i].TakeNews();
    // As OpenAI's does, a chat opens with the role alone.
    if (request_.chat && !written_[i].anything) {
      events += Event(Envelope(Json::array({ChoiceJson(i, {})}), /*with_usage=*/false));
    }
    if (news.empty()) continue;
    events += Event(Envelope(Json::array({ChoiceJson(i, news)}), /*with_usage=*/false));
  }
  if (generation_.done() && request_.include_usage) {
    events += Event(Envelope(Json::array(), /*with_usage=*/true));
  }
  return events;
}

Json ResponseWriter::Envelope(Json choices, bool with_usage) {
  const Usage& usage = generation_.usage();
  const char* chat_object = request_.stream ? "chat.completion.chunk" : "chat.completion";
  Json result = {{"id", id_},
                 {"object", request_.chat ? chat_object : "text_completion"},
                 {"created", created_},
                 {"model", request_.model}};
  if (model_.live && usage.completion_tokens > 0) {
    result["system_fingerprint"] = absl::StrCat("step-", usage.weights_step);
  }
  if (with_usage) {
    result["usage"] = {{"prompt_tokens", usage.prompt_tokens},
                       {"completion_tokens", usage.completion_tokens},
                       {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
  }
  if (!std::exchange(opened_, true) && request_.chat && request_.return_token_ids) {
    result["prompt_token_ids"] = request_.prompts[0].ids;
  }
  result["choices"] = std::move(choices);  // last, since an object that grows copies its members
  return result;
}

Json ResponseWriter::ChoiceJson(size_t index, const ChoiceNews& news) {
  const bool first = !std::exchange(written_[index].anything, true);
  Json result = {{"index", index}};
  if (request_.chat) {
    result[request_.stream ? "delta" : "message"] = MessageJson(news.parts, first);
  } else {
    result["text"] = news.parts.content;
  }
  result["finish_reason"] = news.finish_reason.empty() ? Json() : Json(news.finish_reason);
  if (request_.return_token_ids) {
    if (first && !request_.chat) {
      result["prompt_token_ids"] = request_.prompts[index / request_.n()].ids;
    }
    Json& ids = result["token_ids"] = Json::array();
    for (const ScoredToken& token : news.tokens) ids.push_back(token.id);
  }
  Json& logprobs = result["logprobs"];
  if (request_.logprobs) {
    const Tokenizer& tokenizer = *model_.tokenizer;
    logprobs = request_.chat ? ChatLogProbs(tokenizer, request_, news)
                             : PlainLogProbs(tokenizer, request_, news, written_[index].characters);
  }
  return result;
}

// A choice's calls all come at its end, so their indices start at 0.
Json ResponseWriter::MessageJson(const ReplyParts& parts, bool first) const {
  Json message = Json::object();
  if (first) message["role"] = "assistant";
  if (first || !parts.content.empty()) {
    const bool only_calls = parts.content.empty() && !parts.calls.empty();
    message["content"] = only_calls ? Json() : Json(parts.content);
  }
  if (!parts.reasoning.empty()) message["reasoning_content"] = parts.reasoning;
  for (size_t i = 0; i < parts.calls.size(); ++i) {
    Json call = {{"id", NewId("call_")}};
    call.update(parts.calls[i]);
    Json& arguments = call["function"]["arguments"];
    arguments = SpacedJson(arguments);
    if (request_.stream) call["index"] = i;
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

}  // namespace hone
