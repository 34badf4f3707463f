#include "services/orchestrator/rewards/code_environments.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/rewards/code_metrics.h"

namespace hone {
namespace {

constexpr int kMostReplays = 100;

v1::Failure MakeFailure(std::string_view message) {
  v1::Failure failure;
  failure.set_message(message);
  failure.set_kind(message);
  return failure;
}

// A server in another language may send anything.
absl::StatusOr<Observation> ReadTurn(const v1::Turn& turn, const v1::ResetRequest* reset) {
  Observation observation{.replaces_history = turn.replaces_history(),
                          .metrics = ReadMetrics(turn.metrics()),
                          .done = turn.done()};
  const std::string_view unset = reset != nullptr ? std::string_view(reset->messages_json()) : "[]";
  observation.messages =
      ParseJson(turn.messages_json().empty() ? unset : turn.messages_json()).value_or(Json());
  const auto has_role = [](const Json& message) { return Member(message, "role").is_string(); };
  if (!observation.messages.is_array() || !std::ranges::all_of(observation.messages, has_role)) {
    return BadInput("its messages are not a JSON list of objects that each have a role");
  }
  if (observation.messages.empty() && (reset != nullptr || turn.replaces_history())) {
    return BadInput("it left the model with no prompt");
  }
  if (!turn.tools_json().empty()) {
    observation.tools = ParseJson(turn.tools_json()).value_or(Json());
    if (!observation.tools.is_array()) return BadInput("its tools are not a JSON list");
  }
  if (!std::isfinite(turn.reward())) return BadInput("its reward is not finite");
  if (turn.has_reward()) observation.reward = turn.reward();
  return observation;
}

// A server need not have every call.
bool IsLeftOut(const v1::Failure& failure) { return failure.kind() == "UNIMPLEMENTED"; }

bool SameTurn(const v1::Turn& a, const v1::Turn& b) {
  return a.messages_json() == b.messages_json() && a.reward() == b.reward() && a.done() == b.done();
}

}  // namespace

// It has one call at a time, so only `done` and `closed` need the mutex.
struct CodeEnvironments::Episode {
  struct Exchange {
    std::string reply_json;  // empty for the reset and for a truncation
    v1::Turn turn;
  };

  // Tools alone keep no state, so any worker can run them.
  bool has_state() const { return !spec->import_path().empty() || !spec->address().empty(); }

  template <typename Message>
  Message Request() const {
    Message request;
    *request.mutable_callee() = reset.callee();
    request.set_episode(reset.episode());
    return request;
  }

  const v1::EnvironmentSpec* spec = nullptr;
  const HostedCode* code = nullptr;
  std::string key;
  v1::ResetRequest reset;
  std::vector<Exchange> exchanges;
  int worker = kAnyWorker;
  int replays = 0;  // for the last exchange
  int64_t ticket = 0;
  bool lost = false;
  Done done;  // set while a call is out
  bool closed = false;
};

CodeEnvironments::CodeEnvironments(const CodeHosts& hosts)
    : hosts_(hosts),
      id_prefix_(absl::StrCat(std::random_device()(), "-", std::random_device()(), "-")) {}

void CodeEnvironments::Reset(const v1::EnvironmentSpec& spec, int64_t id, EpisodeStart start,
                             Done done) {
  const HostedCode* code = hosts_.Find(spec);
  if (code == nullptr) return done(Observation{.messages = std::move(start.messages)});
  const auto episode = std::make_shared<Episode>(Episode{
      .spec = &spec,
      .code = code,
      .key = spec.name().empty() ? "the environment" : "the environment " + Quoted(spec.name()),
      .exchanges = {{}},
      .ticket = code->failures->Begin(),
      .done = std::move(done)});
  *episode->reset.mutable_callee() = hosts_.Callee(*code, spec.timeout_seconds());
  episode->reset.set_episode(absl::StrCat(id_prefix_, id));
  episode->reset.set_row_json(DumpJson(start.row));
  episode->reset.set_messages_json(DumpJson(start.messages));
  episode->reset.set_seed(static_cast<uint32_t>(start.seed));
  {
    const std::lock_guard lock(mutex_);
    episodes_[id] = episode;
  }
  Play(episode, 0);
}

void CodeEnvironments::Step(int64_t id, Json reply, Done done) {
  AddExchange(id, &reply, std::move(done));
}

void CodeEnvironments::Truncate(int64_t id, Done done) {
  AddExchange(id, nullptr, std::move(done));
}

void CodeEnvironments::AddExchange(int64_t id, const Json* reply, Done done) {
  const bool calls_tools = reply != nullptr && !Member(*reply, "tool_calls").empty();
  std::unique_lock lock(mutex_);
  const auto found = episodes_.find(id);
  const EpisodePtr episode = found == episodes_.end() ? nullptr : found->second;
  if (episode == nullptr || (!episode->has_state() && !calls_tools)) {
    lock.unlock();
    if (episode != nullptr) episode->exchanges.emplace_back();
    return done(Observation{.messages = Json::array(), .done = true});
  }
  episode->done = std::move(done);
  lock.unlock();
  episode->replays = 0;
  episode->exchanges.push_back({reply != nullptr ? DumpJson(*reply) : ""});
  Play(episode, episode->exchanges.size() - 1);
}

void CodeEnvironments::Close(int64_t id) {
  std::unique_lock lock(mutex_);
  const auto entry = episodes_.extract(id);
  if (entry.empty()) return;
  entry.mapped()->closed = true;
  if (entry.mapped()->done) return;  // Deliver will close it
  lock.unlock();
  SendClose(entry.mapped());
}

void CodeEnvironments::Play(const EpisodePtr& episode, size_t exchange) {
  const auto done = [this, episode, exchange](absl::StatusOr<Answer<v1::Turn>> answer) {
    answer.ok() ? OnTurn(episode, exchange, *std::move(answer)) : Deliver(episode, answer.status());
  };
  const HostedCode& code = *episode->code;
  if (exchange == 0) {
    return code.host->Call<v1::Turn>("Reset", episode->reset,
                                     {.concurrent = code.traits.concurrent_reset}, done);
  }
  // Its new step may be what killed the last process.
  const bool suspect = episode->replays > 0 && exchange + 1 == episode->exchanges.size();
  const Routing routing = {
      .concurrent = code.traits.concurrent, .alone = suspect, .worker = episode->worker};
  const std::string& reply = episode->exchanges[exchange].reply_json;
  if (reply.empty()) {
    return code.host->Call<v1::Turn>("Truncate", episode->Request<v1::TruncateRequest>(), routing,
                                     [done](absl::StatusOr<Answer<v1::Turn>> answer) {
                                       if (answer.ok() && IsLeftOut(answer->response.failure()))
                                         answer->response.Clear();
                                       done(std::move(answer));
                                     });
  }
  auto request = episode->Request<v1::StepRequest>();
  request.set_reply_json(reply);
  request.set_last(exchange >= episode->spec->max_turns());
  code.host->Call<v1::Turn>("Step", std::move(request), routing, done);
}

void CodeEnvironments::OnTurn(const EpisodePtr& episode, size_t exchange, Answer<v1::Turn> answer) {
  if (answer.displaced) {
    if (++episode->replays <= kMostReplays) return Play(episode, 0);
    return Lose(episode, MakeFailure("its Python process died again and again"));
  }
  if (episode->has_state()) episode->worker = answer.worker;
  v1::Turn& turn = answer.response;
  if (turn.has_failure()) return Lose(episode, turn.failure());
  if (exchange + 1 < episode->exchanges.size()) {
    if (SameTurn(turn, episode->exchanges[exchange].turn)) return Play(episode, exchange + 1);
    return Lose(episode, MakeFailure("its Python process died, and it went differently when played "
                                     "again; draw all randomness from `seed`"));
  }
  for (const v1::Failure& warning : turn.warnings()) {
    episode->code->failures->Show(episode->key, "and the model was told", warning);
  }
  absl::StatusOr<Observation> observation =
      ReadTurn(turn, exchange == 0 ? &episode->reset : nullptr);
  if (!observation.ok()) return Lose(episode, MakeFailure(observation.status().message()));
  episode->exchanges[exchange].turn = std::move(turn);
  Deliver(episode, std::move(observation));
}

void CodeEnvironments::Lose(const EpisodePtr& episode, const v1::Failure& failure) {
  episode->lost = true;
  FailureLog& log = *episode->code->failures;
  log.Show(episode->key, "and that episode is left out", failure);
  if (absl::Status status = log.Fail(episode->ticket, episode->key, failure); !status.ok()) {
    return Deliver(episode, std::move(status));
  }
  Deliver(episode, Observation{.failed = true, .messages = Json::array(), .done = true});
}

void CodeEnvironments::Deliver(const EpisodePtr& episode, absl::StatusOr<Observation> observation) {
  std::unique_lock lock(mutex_);
  const Done done = std::exchange(episode->done, nullptr);
  const bool closed = episode->closed;
  lock.unlock();
  if (closed) SendClose(episode);
  done(std::move(observation));
}

void CodeEnvironments::SendClose(const EpisodePtr& episode) {
  const HostedCode& code = *episode->code;
  if (!episode->lost) {  // one that was never stepped says nothing of `step`
    episode->exchanges.size() > 1 ? code.failures->Succeed(episode->ticket)
                                  : code.failures->Drop(episode->ticket);
  }
  if (!episode->has_state()) return;
  code.host->Call<v1::CloseResponse>(
      "Close", episode->Request<v1::CloseRequest>(),
      {.concurrent = code.traits.concurrent_reset, .worker = episode->worker},
      [&code, key = episode->key](const auto& answer) {
        if (!answer.ok() || !answer->response.has_failure()) return;
        if (IsLeftOut(answer->response.failure())) return;
        code.failures->Show(key, "as an episode was closed", answer->response.failure());
      });
}

}  // namespace hone
