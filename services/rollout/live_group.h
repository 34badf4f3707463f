// What the scheduler knows of a group and its sequences, from its start until it is over.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/kernels/layouts.h"
#include "hone/v1/workers.pb.h"
#include "services/rollout/expert_log.h"
#include "services/rollout/step_plan.h"

namespace hone {

enum class Owner : bool { kRun, kApi };

// Whom a group is for, and whose weights sample it. Each numbers its own groups.
struct Client {
  Owner owner = Owner::kRun;
  TenantId tenant = 0;

  auto operator<=>(const Client&) const = default;
  bool is_run() const { return owner == Owner::kRun; }
};

// kPaused is between two turns.
enum class Phase : uint8_t { kQueued, kRunning, kPaused, kFinished };

struct LiveSequence {
  uint64_t seed = 0;
  Phase phase = Phase::kQueued;
  std::vector<int32_t> tokens;  // all that follows the prompt, sampled or given
  v1::Trajectory turn;

  // It keeps the prompt's pages and its own. A running one always does.
  bool holds_pages = false;
  PagedTokens cached;

  int32_t planned = 0;    // its tokens, with the draws still in flight
  int32_t limit = 0;      // its tokens when this turn is at its longest
  int32_t last_draw = 0;  // its index in its step
  int32_t stops = 0;      // a draw from before its last stop is thrown away
  int32_t length_at_stop = 0;

  ExpertLog experts;
  int32_t experts_reported = 0;  // tokens

  int32_t length() const { return static_cast<int32_t>(tokens.size()); }
  bool Decodes() const { return phase == Phase::kRunning && planned < limit; }
};

struct LiveGroup {
  v1::StartGroup request;
  Client client;
  int32_t top_logprobs = 0;
  std::shared_ptr<const PromptImages> images;  // may be null
  std::vector<LiveSequence> sequences;
  PagedTokens prompt;
  int64_t next_position = 0;  // after the prompt, where an image takes fewer than it has tokens
  ExpertLog prompt_experts;
  double first_token_time = 0;

  int32_t Count(Phase phase) const {
    return static_cast<int32_t>(std::ranges::count(sequences, phase, &LiveSequence::phase));
  }
  bool Decodes() const { return std::ranges::any_of(sequences, &LiveSequence::Decodes); }
  bool over() const { return Count(Phase::kFinished) == std::ssize(sequences); }
  // The API is handed each token as it comes, and turns are handed over one by one.
  bool answers_whole() const { return client.is_run() && !request.has_turns(); }
};

}  // namespace hone
