#include "services/rollout/http/completion_request.h"

#include <algorithm>
#include <limits>
#include <random>

#include "common/base/printable.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "services/rollout/http/errors.h"
#include "services/rollout/http/limits.h"
#include "services/rollout/http/parameters.h"
#include "services/rollout/http/prompts.h"

namespace hone {
namespace {

using Type = Json::value_t;

constexpr int64_t kMostInt32 = std::numeric_limits<int32_t>::max();
constexpr int64_t kPlainMaxTokens = 16;  // OpenAI's default for /v1/completions

void ReadSampling(RequestParameters& given, const RequestDefaults& defaults, ApiRequest& sampling) {
  sampling.temperature = given.Number("temperature", 0, 100).value_or(defaults.temperature);
  sampling.top_p = given.Number("top_p", 0, 1).value_or(defaults.top_p);
  sampling.top_k =
      std::max<int64_t>(given.Integer("top_k", -1, kMostInt32).value_or(defaults.top_k), 0);
  const int64_t n = given.Integer("n", 1, kMostChoices).value_or(1);
  using Seed = std::numeric_limits<int64_t>;
  const std::optional<int64_t> seed = given.Integer("seed", Seed::min(), Seed::max());
  thread_local std::random_device entropy;
  const uint64_t base = seed ? *seed : MixSeed(entropy(), entropy());
  for (int64_t i = 0; i < n; ++i) sampling.seeds.push_back(MixSeed(base, i));

  given.Unsupported("best_of", n);
  for (const char* name : {"frequency_penalty", "presence_penalty", "min_p", "min_tokens"}) {
    given.Unsupported(name, 0);
  }
  given.Unsupported("repetition_penalty", 1);
  given.Unsupported("logit_bias", Json::object());
  given.Unsupported("response_format", {{"type", "text"}});
  // None of these bears on the result.
  for (const char* name :
       {"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
        "prompt_cache_retention", "cache_salt", "priority"}) {
    given.Any(name);
  }
}

void ReadStops(RequestParameters& given, const ServedModel& model, int32_t vocab,
               CompletionRequest& request) {
  const Json& stops = given.Any("stop");
  // A string iterates as one value.
  for (const Json& stop : stops) {
    const std::string_view text = StringIn(stop);
    if (text.empty() || text.size() > kMostStopBytes || stops.size() > kMostStops ||
        stops.is_object()) {
      return given.Refuse("stop",
                          absl::StrCat("must be at most ", kMostStops, " strings, each of 1 to ",
                                       kMostStopBytes, " bytes"));
    }
    request.stops.emplace_back(text);
  }
  request.include_stop = given.Flag("include_stop_str_in_output");

  std::vector<int32_t>& ids = request.sampling.stop_token_ids;
  if (!given.Flag("ignore_eos")) ids = model.stop_token_ids;
  const auto more = ReadTokenIds(given.OfType("stop_token_ids", Type::array), vocab);
  if (!more || more->size() > kMostStopTokens) {
    return given.Refuse("stop_token_ids", absl::StrCat("must be at most ", kMostStopTokens,
                                                       " token ids from 0 to ", vocab - 1));
  }
  ids.insert(ids.end(), more->begin(), more->end());
}

void ReadOutputs(RequestParameters& given, CompletionRequest& request) {
  request.stream = given.Flag("stream");
  for (const auto& [name, value] : given.OfType("stream_options", Type::object).items()) {
    if (name == "include_usage" && value == true) {
      request.include_usage = true;
    } else if (!value.is_null() && value != false) {
      given.Refuse("stream_options", "takes only include_usage, which is true or false");
    }
  }
  request.return_token_ids = given.Flag("return_token_ids");
  request.tokens_as_ids = given.Flag("return_tokens_as_token_ids");
  request.skip_special_tokens = given.Flag("skip_special_tokens", /*otherwise=*/true);

  const auto top = given.Integer(request.chat ? "top_logprobs" : "logprobs", 0, kMostTopLogProbs);
  request.sampling.top_logprobs = top.value_or(0);
  if (request.chat) {
    request.logprobs = given.Flag("logprobs");
    if (top > 0 && !request.logprobs) given.Refuse("top_logprobs", "needs `logprobs` to be true");
    given.Unsupported("echo", false);
    given.Unsupported("modalities", Json::array({"text"}));
  } else {
    request.logprobs = top.has_value();
    request.echo = given.Flag("echo");
    request.sampling.prompt_logprobs = request.echo && request.logprobs;
    given.Unsupported("suffix", "");
  }
}

// Sets each prompt's `max_tokens`. Only a default is cut to fit.
absl::Status FitContext(std::optional<int64_t> asked, int64_t otherwise, int64_t context,
                        CompletionRequest& request) {
  int64_t tokens = 0;
  for (RequestPrompt& prompt : request.prompts) {
    const auto size = static_cast<int64_t>(prompt.ids.size());
    if (size + asked.value_or(1) > context) {
      const absl::Status error = BadInput(
          "this model's maximum context length is ", context, " tokens, and the prompt has ", size,
          asked ? absl::StrCat(", with ", *asked, " more asked for") : "");
      return Blame(error, request.chat ? "messages" : "prompt", "context_length_exceeded");
    }
    prompt.max_tokens = asked.value_or(std::min(otherwise, context - size));
    tokens += request.n() * (prompt.max_tokens + (request.echo ? size : 0));
  }
  if (request.logprobs && tokens * (1 + request.sampling.top_logprobs) > kMostLogProbs) {
    return BadParameter("logprobs", absl::StrCat("could pass the limit of ", kMostLogProbs,
                                                 " in a response; lower `max_tokens` or `n`"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckModelName(const ServedModel& model, std::string_view name) {
  if (std::ranges::find(model.names, name) != model.names.end()) return absl::OkStatus();
  return Blame(
      absl::NotFoundError(absl::StrCat("the model ", Quoted(name), " is not served here; ask for '",
                                       model.names[0], "'")),
      "model", "model_not_found");
}

absl::StatusOr<CompletionRequest> ReadCompletionRequest(std::string_view body, bool chat,
                                                        const ServedModel& model,
                                                        const ApiPort& port) {
  absl::StatusOr<Json> json = ParseJson(body);
  HONE_RETURN_IF_ERROR(WithContext(json.status(), "the request's body"));
  if (!json->is_object()) return BadInput("the request's body must be a JSON object");
  RequestParameters given(*std::move(json));

  CompletionRequest request{.chat = chat};
  request.model = StringIn(given.OfType("model", Type::string));
  if (request.model.empty()) request.model = model.names[0];
  HONE_RETURN_IF_ERROR(CheckModelName(model, request.model));
  ReadSampling(given, model.defaults, request.sampling);
  ReadStops(given, model, port.vocab(), request);
  ReadOutputs(given, request);
  std::optional<int64_t> max_tokens = given.Integer("max_tokens", request.echo ? 0 : 1, kMostInt32);
  if (const auto newer = given.Integer("max_completion_tokens", 1, kMostInt32)) max_tokens = newer;
  HONE_RETURN_IF_ERROR(given.status());

  HONE_RETURN_IF_ERROR(ReadPrompts(given, model, port.vocab(), request));
  const int64_t otherwise = chat ? model.defaults.max_tokens.value_or(kMostInt32) : kPlainMaxTokens;
  HONE_RETURN_IF_ERROR(FitContext(max_tokens, otherwise, port.context_tokens(), request));
  return request;
}

}  // namespace hone
