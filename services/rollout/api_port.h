// How the HTTP server's threads reach the engine's loop. It touches no tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace hone {

inline constexpr int32_t kMostTopLogProbs = 20;
inline constexpr int32_t kMostApiSeeds = 128;
// Over all the calls that are queued or running.
inline constexpr int32_t kMostApiSequences = 4096;

struct ApiRequest {
  std::vector<int32_t> prompt_ids;
  std::vector<uint64_t> seeds;  // one for each sequence
  // With the prompt, at most the port's `context_tokens`. 0 samples nothing.
  int32_t max_tokens = 0;
  // Log-probs are those of the whole vocabulary at this temperature. Under 1e-5 is greedy, with the
  // log-probs of temperature 1.
  float temperature = 1;
  float top_p = 1;    // 0 keeps only the likeliest token
  int32_t top_k = 0;  // 0 is all
  std::vector<int32_t> stop_token_ids;
  int32_t top_logprobs = 0;
  bool prompt_logprobs = false;  // at temperature 1. It costs a second pass over the prompt.
};

struct TokenChoice {
  int32_t id = 0;
  float logprob = 0;
};

struct ScoredToken {
  int32_t id = 0;
  float logprob = 0;
  std::vector<TokenChoice> top;  // the likeliest first
};

enum class Finish : uint8_t { kNotYet, kStop, kLength };

struct ApiToken : ScoredToken {
  int32_t sequence = 0;             // its seed's index
  Finish finish = Finish::kNotYet;  // with kStop, this is the stop token
  int64_t weights_step = 0;
};

struct ApiUpdate {
  // If asked for, once and before any sampled token: each token of the prompt but the first.
  std::vector<ScoredToken> prompt;
  std::vector<ApiToken> tokens;  // in the order sampled
  bool done = false;             // every sequence has finished or been ended
};

// One request, for one thread at a time. Destroying it drops whatever is left of the request.
class ApiCall {
 public:
  virtual ~ApiCall() = default;

  // What has come since the last time. It is empty if nothing comes within `wait`. An error ends
  // the call: Unavailable if the engine has stopped, Internal if the model's output is not finite.
  virtual absl::StatusOr<ApiUpdate> Read(absl::Duration wait) = 0;

  // Read gives no more tokens of that sequence.
  virtual void End(int32_t sequence) = 0;
};

// Thread-safe.
class ApiPort {
 public:
  virtual ~ApiPort() = default;

  // It never waits. InvalidArgument for a bad or too large request, ResourceExhausted when the
  // queue is full, and Unavailable once the engine has stopped.
  virtual absl::StatusOr<std::unique_ptr<ApiCall>> Submit(ApiRequest request) = 0;

  virtual int32_t context_tokens() const = 0;
  virtual int32_t vocab() const = 0;
};

}  // namespace hone
