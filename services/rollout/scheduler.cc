// The Scheduler's commands, and what it makes of sampled tokens.
#include "services/rollout/scheduler.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/base/random.h"
#include "common/base/status.h"

namespace hone {
namespace {

void Append(const ScoredToken& token, const v1::WeightVersion& version, v1::Trajectory& to) {
  to.add_token_ids(token.id);
  to.add_logprobs(token.logprob);
  const auto& spans = to.versions();
  if (spans.empty() || spans.rbegin()->version().step() != version.step() ||
      spans.rbegin()->version().epoch() != version.epoch()) {
    *to.add_versions()->mutable_version() = version;
  }
  v1::VersionSpan& span = *to.mutable_versions()->rbegin();
  span.set_tokens(span.tokens() + 1);
}

int32_t MostTokens(int32_t longest, int32_t shortest, uint64_t seed) {
  if (shortest <= 0 || shortest >= longest) return longest;
  const double share = UniformAt(seed, /*counter=*/-1);
  return static_cast<int32_t>(std::lround(shortest * std::pow(1.0 * longest / shortest, share)));
}

}  // namespace

TenantId Scheduler::AddTenant(int32_t shortest_completion) {
  tenants_[next_tenant_] = {shortest_completion};
  return next_tenant_++;
}

void Scheduler::RemoveTenant(TenantId tenant) {
  for (auto next = groups_.begin(); next != groups_.end();) {
    if (const auto group = next++; group->client.tenant == tenant) Abandon(group);
  }
  tenants_.erase(tenant);
}

bool Scheduler::SamplesForRuns() const {
  return std::ranges::any_of(groups_, [](const LiveGroup& group) {
    return group.client.is_run() && group.Count(Phase::kRunning) + group.Count(Phase::kQueued) > 0;
  });
}

Scheduler::Groups::iterator Scheduler::Find(int64_t group_id, Client client) {
  return std::ranges::find_if(groups_, [&](const LiveGroup& group) {
    return group.client == client && group.request.group_id() == group_id;
  });
}

absl::Status Scheduler::CheckRoom(int32_t prompt_tokens, int64_t own_tokens) const {
  const int64_t pages = PagesFor(prompt_tokens) + CeilDiv<int64_t>(own_tokens, kPageTokens);
  if (pages <= pool_.size()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "one sequence needs ", pages * kPageTokens, " tokens of KV cache, and there is memory for ",
      pool_.size() * kPageTokens, ". Lower rollout.max_tokens or model.seq_len."));
}

void Scheduler::BeginTurn(LiveSequence& sequence, int32_t max_tokens, Client client) const {
  const int32_t shortest = client.is_run() ? tenants_.at(client.tenant).shortest_completion : 0;
  sequence.phase = Phase::kQueued;
  sequence.planned = sequence.length();
  sequence.limit = sequence.length() + MostTokens(max_tokens, shortest, sequence.seed);
}

absl::Status Scheduler::Start(v1::StartGroup request, Client client, int32_t top_logprobs,
                              std::shared_ptr<const PromptImages> images) {
  if (request.prompt_ids().empty() || request.seeds().empty() || request.max_tokens() < 1) {
    return absl::FailedPreconditionError("a group needs a prompt, a seed and room for a token");
  }
  HONE_RETURN_IF_ERROR(CheckRoom(request.prompt_ids_size(), request.max_tokens()));
  const auto place = std::ranges::find_if(
      groups_, [client](const LiveGroup& other) { return other.client > client; });
  LiveGroup& group =
      *groups_.insert(place, {std::move(request), client, top_logprobs, std::move(images)});
  for (const uint64_t seed : group.request.seeds()) {
    group.sequences.push_back({.seed = seed});
    BeginTurn(group.sequences.back(), group.request.max_tokens(), client);
  }
  stalled_ = false;
  return absl::OkStatus();
}

absl::Status Scheduler::Extend(const v1::ExtendSequence& request, Client client) {
  const auto group = Find(request.group_id(), client);
  if (group == groups_.end()) return absl::OkStatus();
  const auto index = static_cast<size_t>(request.sequence());
  if (index >= group->sequences.size() || group->sequences[index].phase != Phase::kPaused ||
      request.max_tokens() < 1) {
    return absl::FailedPreconditionError(
        "a turn needs a sequence that has finished its last, and room for a token");
  }
  LiveSequence& sequence = group->sequences[index];
  HONE_RETURN_IF_ERROR(
      CheckRoom(group->request.prompt_ids_size(),
                int64_t{sequence.length()} + request.token_ids_size() + request.max_tokens()));
  sequence.tokens.insert(sequence.tokens.end(), request.token_ids().begin(),
                         request.token_ids().end());
  BeginTurn(sequence, request.max_tokens(), client);
  stalled_ = false;
  return absl::OkStatus();
}

void Scheduler::End(int64_t group_id, int32_t sequence, Client client) {
  const auto group = Find(group_id, client);
  if (group == groups_.end() || static_cast<size_t>(sequence) >= group->sequences.size()) return;
  Stop(*group, group->sequences[sequence], Phase::kFinished);
  if (group->over()) Forget(group);
  stalled_ = false;
}

void Scheduler::Release(int64_t group_id, Client client) {
  if (const auto group = Find(group_id, client); group != groups_.end()) Abandon(group);
}

void Scheduler::Abandon(Groups::iterator group) {
  for (LiveSequence& sequence : group->sequences) Stop(*group, sequence, Phase::kFinished);
  Forget(group);
  stalled_ = false;
}

void Scheduler::Stop(LiveGroup& group, LiveSequence& sequence, Phase phase) {
  sequence.phase = phase;
  sequence.planned = sequence.length();
  ++sequence.stops;
  sequence.length_at_stop = sequence.length();
  if (phase != Phase::kPaused) return FreePages(group, sequence);
  if (!pool_.recurrent()) {
    // The next turn begins with the last token, whether or not a wasted row has cached it.
    sequence.cached.length = sequence.length() - 1;
  } else if (sequence.cached.length > sequence.length()) {
    pool_.Release(sequence.cached);  // its state has taken in a token that is thrown away
  }
}

void Scheduler::FreePages(LiveGroup& group, LiveSequence& sequence) {
  sequence.holds_pages = false;
  pool_.Release(sequence.cached);
  if (std::ranges::none_of(group.sequences, &LiveSequence::holds_pages)) {
    pool_.Release(group.prompt);
  }
}

void Scheduler::Forget(Groups::iterator group) {
  for (Step& step : in_flight_) {
    for (Draw& draw : step.draws) {
      if (draw.group == &*group) draw = {};
    }
    std::erase_if(step.routed, [&](const Routed& rows) { return rows.group == &*group; });
  }
  groups_.erase(group);
}

void Scheduler::LogExperts(const Routed& rows, const StepTokens& tokens) {
  LiveSequence* sequence = rows.sequence;
  const bool stopped = sequence != nullptr && sequence->stops != rows.stops;
  const int32_t end = stopped ? std::min(rows.end, sequence->length_at_stop) : rows.end;
  if (end <= rows.first_token) return;
  const int64_t width = tokens.experts_count;
  (sequence != nullptr ? sequence->experts : rows.group->prompt_experts)
      .Add(rows.first_token,
           tokens.experts.subspan(rows.first_row * width, (end - rows.first_token) * width), width);
}

v1::Trajectory Scheduler::TakeTurn(LiveSequence& sequence) {
  v1::Trajectory turn = std::exchange(sequence.turn, {});
  const int32_t end = std::max(sequence.length() - 1, 0);
  std::string experts =
      sequence.experts.Between(std::exchange(sequence.experts_reported, end), end);
  if (!experts.empty()) turn.set_experts(std::move(experts));
  return turn;
}

void Scheduler::Accept(const Draw& draw, ApiToken token, const v1::WeightVersion& version,
                       StepOutcome& outcome) {
  LiveGroup& group = *draw.group;
  LiveSequence& sequence = *draw.sequence;
  sequence.tokens.push_back(token.id);
  token.sequence = static_cast<int32_t>(draw.sequence - group.sequences.data());
  if (sequence.length() == sequence.limit) token.finish = Finish::kLength;
  if (std::ranges::count(group.request.stop_token_ids(), token.id) > 0)
    token.finish = Finish::kStop;
  if (token.finish != Finish::kNotYet) {
    Stop(group, sequence, group.request.has_turns() ? Phase::kPaused : Phase::kFinished);
  }
  if (!group.client.is_run()) {
    outcome.api_tokens.emplace_back(group.request.group_id(), std::move(token));
    return;
  }

  RunOutcome& run = outcome.runs[group.client.tenant];
  ++run.sampled_tokens;
  run.finite &= std::isfinite(token.logprob);
  Append(token, version, sequence.turn);
  if (token.finish == Finish::kNotYet) return;
  sequence.turn.set_finish_reason(token.finish == Finish::kStop ? v1::FINISH_REASON_STOP
                                                                : v1::FINISH_REASON_LENGTH);
  if (!group.request.has_turns()) return;
  v1::TurnFinished& turn = run.turns.emplace_back();
  turn.set_group_id(group.request.group_id());
  turn.set_sequence(token.sequence);
  turn.set_first_token_time(group.first_token_time);
  if (group.request.returns_experts() && sequence.length() == sequence.turn.token_ids_size()) {
    turn.set_prompt_experts(group.prompt_experts.Between(0, group.request.prompt_ids_size()));
  }
  *turn.mutable_trajectory() = TakeTurn(sequence);
}

StepOutcome Scheduler::Advance(const StepTokens& tokens, const TenantVersions& versions,
                               double now) {
  StepOutcome outcome;
  const Step& step = in_flight_.front();
  for (const Routed& rows : step.routed) LogExperts(rows, tokens);
  for (size_t i = 0; i < step.draws.size(); ++i) {
    const Draw& draw = step.draws[i];
    if (draw.group == nullptr || draw.stops != draw.sequence->stops) continue;
    if (draw.group->first_token_time == 0) draw.group->first_token_time = now;
    ApiToken token = {{static_cast<int32_t>(tokens.ids[i]), tokens.logprobs[i]}};
    const v1::WeightVersion& version = versions.at(draw.group->client.tenant);
    token.weights_step = version.step();
    for (int64_t k = 0; k < std::min<int64_t>(draw.group->top_logprobs, tokens.top_count); ++k) {
      const int64_t at = draw.rank * tokens.top_count + k;
      token.top.push_back({static_cast<int32_t>(tokens.top_ids[at]), tokens.top_logprobs[at]});
    }
    Accept(draw, std::move(token), version, outcome);
  }
  in_flight_.pop_front();

  for (auto next = groups_.begin(); next != groups_.end();) {
    const auto group = next++;
    if (!group->over()) continue;
    if (group->answers_whole()) {
      v1::GroupFinished& result = outcome.runs[group->client.tenant].finished.emplace_back();
      result.set_group_id(group->request.group_id());
      result.set_first_token_time(group->first_token_time);
      for (LiveSequence& each : group->sequences) *result.add_trajectories() = TakeTurn(each);
      if (group->request.returns_experts()) {
        result.set_prompt_experts(
            group->prompt_experts.Between(0, group->request.prompt_ids_size()));
      }
    }
    Forget(group);
  }
  return outcome;
}

}  // namespace hone
