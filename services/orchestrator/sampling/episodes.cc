#include "services/orchestrator/sampling/episodes.h"

#include <algorithm>
#include <atomic>

#include "common/base/random.h"
#include "common/base/status.h"

namespace hone {
namespace {

// Enough of a prompt's end to show whether it opens a think block.
constexpr size_t kTailTokens = 16;

// The user's code outlives an attempt, and a server may serve several runs.
std::atomic<int64_t> last_episode = 0;

void Note(const Observation& observation, Transcript& transcript) {
  transcript.failed = observation.failed;
  if (observation.reward) transcript.reward = transcript.reward.value_or(0) + *observation.reward;
  for (const auto& [name, value] : observation.metrics) {
    std::erase_if(transcript.metrics, [&](const auto& earlier) { return earlier.first == name; });
    transcript.metrics.emplace_back(name, value);
  }
}

void Append(const Json& messages, Json& to) {
  for (const Json& message : messages) to.push_back(message);
}

}  // namespace

Episodes::Episodes(Stage& stage, const Group& group, const Sampling& sampling, int64_t server,
                   Hooks hooks)
    : stage_(stage),
      group_(group),
      sampling_(sampling),
      environment_(*group.source->spec.environment),
      server_(server),
      hooks_(std::move(hooks)) {}

Episodes::~Episodes() {
  for (Episode& episode : episodes_) {
    LeaveServer(episode);
    if (!episode.over) stage_.links.environments.Close(episode.id);
  }
}

Environments::Done Episodes::Resume(Episode& episode, Handler handler) {
  return [post = stage_.links.post, weak = weak_from_this(), &episode,
          handler](absl::StatusOr<Observation> observation) {
    post([weak, &episode, handler, observation = std::move(observation)]() mutable {
      const std::shared_ptr<Episodes> self = weak.lock();
      if (!observation.ok() || self == nullptr) return observation.status();
      Note(*observation, episode.transcript());
      return (self.get()->*handler)(episode, *std::move(observation));
    });
  };
}

void Episodes::Start() {
  episodes_.resize(sampling_.group_size);
  for (Episode& episode : episodes_) {
    episode.id = ++last_episode;
    episode.seed = MixSeed(group_.seed, resets_awaited_++);
    episode.sample.transcript.emplace().later = Json::array();
    stage_.links.environments.Reset(environment_, episode.id,
                                    {group_.task.cells, group_.task.messages, group_.seed},
                                    Resume(episode, &Episodes::OnReset));
  }
}

absl::Status Episodes::OnReset(Episode& episode, Observation observation) {
  if (!observation.tools.empty() && !stage_.parser.parses_tool_calls()) {
    return BadInput("the environment offers tools, but the chat template writes tool calls in no ",
                    "known format; set tokenizer.chat_template");
  }
  episode.history = observation.messages;
  episode.transcript().opening = std::move(observation.messages);
  episode.tools = observation.tools.is_null() ? group_.task.tools : observation.tools;
  return --resets_awaited_ == 0 ? OpenAll() : absl::OkStatus();
}

// Episodes that open alike share one prompt on the server.
absl::Status Episodes::OpenAll() {
  std::vector<std::vector<Episode*>> alike;
  for (Episode& episode : episodes_) {
    if (episode.sample.failed()) {
      HONE_RETURN_IF_ERROR(End(episode));
      continue;
    }
    const auto found = std::ranges::find_if(alike, [&](const std::vector<Episode*>& set) {
      return set.front()->history == episode.history && set.front()->tools == episode.tools;
    });
    (found != alike.end() ? *found : alike.emplace_back()).push_back(&episode);
  }
  for (const std::vector<Episode*>& set : alike) {
    const absl::StatusOr<RenderedPrompt> prompt = stage_.turns.Open(
        set.front()->history, set.front()->tools, group_.task.variables, group_.task.images);
    if (prompt.ok()) {
      for (Episode* episode : set) episode->transcript().prompt = prompt->text;
      StartOnServer(set, *prompt);
      continue;
    }
    for (Episode* episode : set) HONE_RETURN_IF_ERROR(Lose(*episode, prompt.status()));
  }
  return absl::OkStatus();
}

void Episodes::StartOnServer(const std::vector<Episode*>& episodes, const RenderedPrompt& prompt) {
  v1::WorkerCommand command;
  v1::StartGroup& start = *command.mutable_start_group() =
      sampling_.Start(prompt.token_ids, prompt.images);
  start.set_group_id(hooks_.new_group_id());
  start.set_has_turns(true);
  for (Episode* episode : episodes) {
    episode->server_group = start.group_id();
    episode->sequence = start.seeds_size();
    episode->sampling = true;
    start.add_seeds(MixSeed(episode->seed, episode->transcript().turns));
    episode->transcript().branches.push_back({.prompt = prompt.token_ids, .images = prompt.images});
  }
  stage_.links.send(server_, std::move(command));
}

absl::Status Episodes::OnTurn(const v1::TurnFinished& turn) {
  const auto found = std::ranges::find_if(episodes_, [&](const Episode& each) {
    return each.sampling && each.server_group == turn.group_id() &&
           each.sequence == turn.sequence();
  });
  if (found == episodes_.end()) return absl::OkStatus();
  Episode& episode = *found;
  episode.sampling = false;
  HONE_RETURN_IF_ERROR(CheckTrajectory(turn.trajectory(), sampling_.Room(episode.length())));

  Branch& branch = episode.branch();
  const std::span<const int32_t> before =
      branch.token_ids.empty() ? branch.prompt : branch.token_ids;
  const std::string tail = stage_.tokenizer.Decode(
      before.last(std::min(before.size(), kTailTokens)), /*skip_special_tokens=*/false);
  const std::span<const int32_t> said = WithoutStopToken(turn.trajectory());
  Json reply = stage_.parser.Parse(said, tail, episode.tools);
  branch.AddSampled(turn.trajectory());
  branch.prompt_experts += turn.prompt_experts();
  episode.sample.trajectory.MergeFrom(turn.trajectory());
  episode.sample.text = stage_.tokenizer.Decode(said);
  episode.history.push_back(reply);
  episode.transcript().later.push_back(reply);

  // Tools may have effects, so they are not run when nothing could read their answers.
  if (++episode.transcript().turns == environment_.max_turns() && reply.contains("tool_calls") &&
      !IsProgram(environment_)) {
    return Truncate(episode);
  }
  stage_.links.environments.Step(episode.id, std::move(reply), Resume(episode, &Episodes::OnStep));
  return absl::OkStatus();
}

absl::Status Episodes::OnStep(Episode& episode, Observation observation) {
  Append(observation.messages, episode.transcript().later);
  if (observation.failed || observation.done) return End(episode);
  if (episode.transcript().turns == environment_.max_turns()) return Truncate(episode);
  if (observation.replaces_history) {
    episode.history = std::move(observation.messages);
    return Fork(episode);
  }
  const absl::StatusOr<std::optional<Bridge>> bridge = stage_.turns.Continue(
      episode.history, observation.messages, episode.tools, group_.task.variables,
      episode.branch().token_ids.back(), episode.sample.truncated());
  if (!bridge.ok()) return Lose(episode, bridge.status());
  Append(observation.messages, episode.history);
  return bridge->has_value() ? Extend(episode, **bridge) : Fork(episode);
}

absl::Status Episodes::Extend(Episode& episode, const Bridge& bridge) {
  const int room = sampling_.Room(episode.length() + bridge.token_ids.size());
  if (room < 1) return RunOutOfRoom(episode);
  Branch& branch = episode.branch();
  branch.token_ids.insert(branch.token_ids.end(), bridge.token_ids.begin(), bridge.token_ids.end());
  branch.logprobs.resize(branch.token_ids.size(), 0);
  for (const bool content : bridge.is_content) {
    branch.origins.push_back(content ? TokenOrigin::kReply : TokenOrigin::kTemplate);
  }
  v1::WorkerCommand command;
  v1::ExtendSequence& extend = *command.mutable_extend_sequence();
  extend.set_group_id(episode.server_group);
  extend.set_sequence(episode.sequence);
  extend.mutable_token_ids()->Assign(bridge.token_ids.begin(), bridge.token_ids.end());
  extend.set_max_tokens(room);
  episode.sampling = true;
  stage_.links.send(server_, std::move(command));
  return absl::OkStatus();
}

// The history no longer continues the tokens so far, so it is rendered afresh as a new branch.
absl::Status Episodes::Fork(Episode& episode) {
  const absl::StatusOr<RenderedPrompt> prompt =
      stage_.turns.Open(episode.history, episode.tools, group_.task.variables, group_.task.images);
  if (IsPromptTooLong(prompt.status())) return RunOutOfRoom(episode);
  if (!prompt.ok()) return Lose(episode, prompt.status());
  LeaveServer(episode);
  StartOnServer({&episode}, *prompt);
  return absl::OkStatus();
}

void Episodes::LeaveServer(Episode& episode) {
  if (episode.server_group == 0) return;
  v1::WorkerCommand command;
  command.mutable_end_sequence()->set_group_id(std::exchange(episode.server_group, 0));
  command.mutable_end_sequence()->set_sequence(episode.sequence);
  stage_.links.send(server_, std::move(command));
}

// The environment expects another reply, and may have a last reward to give instead.
absl::Status Episodes::RunOutOfRoom(Episode& episode) {
  LeaveServer(episode);
  stage_.links.environments.Truncate(episode.id, Resume(episode, &Episodes::OnTruncated));
  return absl::OkStatus();
}

absl::Status Episodes::OnTruncated(Episode& episode, Observation /*observation*/) {
  return Truncate(episode);
}

absl::Status Episodes::Truncate(Episode& episode) {
  episode.sample.trajectory.set_finish_reason(v1::FINISH_REASON_LENGTH);
  return End(episode);
}

absl::Status Episodes::Lose(Episode& episode, const absl::Status& why) {
  episode.transcript().failed = true;
  HONE_RETURN_IF_ERROR(hooks_.on_unusable(why));
  return End(episode);
}

absl::Status Episodes::End(Episode& episode) {
  episode.over = true;
  LeaveServer(episode);
  stage_.links.environments.Close(episode.id);
  if (!std::ranges::all_of(episodes_, &Episode::over)) return absl::OkStatus();
  std::vector<Sample> samples;
  samples.reserve(episodes_.size());
  for (Episode& each : episodes_) samples.push_back(std::move(each.sample));
  return hooks_.on_done(std::move(samples));
}

}  // namespace hone
