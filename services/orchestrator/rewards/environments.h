// The other side of an episode: tools and environments, which run away from the loop's thread.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "common/base/json.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

struct EpisodeStart {
  Json row;           // an empty object for an environment that has no data
  Json messages;      // the row's prompt; an empty list likewise
  uint64_t seed = 0;  // the same for a whole group, so that its episodes share a task
};

// What the model is told, after a reset or a step.
struct Observation {
  bool failed = false;            // the episode is lost; this has been counted and reported
  Json messages;                  // to append; a reset gives the whole prompt
  bool replaces_history = false;  // `messages` are the whole conversation from now on
  Json tools;                     // from a reset: their schemas in OpenAI's form, or null
  std::optional<double> reward;   // an episode's add up
  NamedValues metrics;
  bool done = false;
};

// No call waits for the user's code. `done` is called once, on any thread, unless this is destroyed
// first. An error ends the run.
class Environments {
 public:
  using Done = std::function<void(absl::StatusOr<Observation>)>;

  virtual ~Environments() = default;

  // `episode` is never used again. `spec` must outlive this.
  virtual void Reset(const v1::EnvironmentSpec& spec, int64_t episode, EpisodeStart start,
                     Done done) = 0;
  // `reply` is the assistant's message. Its `tool_calls`, whose `arguments` are objects, are run
  // and answered. Any other reply goes to `step`, or ends an episode that has only tools.
  virtual void Step(int64_t episode, Json reply, Done done) = 0;
  // In place of a step, when the model has no room to reply. It gives a last reward, if any.
  virtual void Truncate(int64_t episode, Done done) = 0;
  // For every episode that was reset, in whatever state.
  virtual void Close(int64_t episode) = 0;
};

}  // namespace hone
