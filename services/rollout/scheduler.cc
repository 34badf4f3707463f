#include "services/rollout/scheduler.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/base/random.h"

namespace hone {
namespace {

using TokenIds = google::protobuf::RepeatedField<int32_t>;

// Appends a segment of whole tokens to a prefill.
void AddSegment(const TokenIds& ids, const PagedTokens& cached, int32_t first_position,
                int32_t depth, StepPlan& plan) {
  const auto begin = static_cast<int32_t>(plan.tokens.size());
  for (int32_t i = 0; i < ids.size(); ++i) {
    plan.tokens.push_back(ids[i]);
    plan.positions.push_back(first_position + i);
    plan.slots.push_back(cached.Slot(i));
  }
  plan.segments.push_back({begin, begin + ids.size(), begin + ids.size(), depth});
}

void Append(int64_t token, float logprob, const v1::WeightVersion& version, v1::Trajectory& to) {
  to.add_token_ids(static_cast<int32_t>(token));
  to.add_logprobs(logprob);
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

int32_t Scheduler::Group::Count(State state) const {
  return static_cast<int32_t>(std::ranges::count(sequences, state, &Sequence::state));
}

absl::Status Scheduler::Start(v1::StartGroup request) {
  if (request.prompt_ids().empty() || request.seeds().empty() || request.max_tokens() < 1) {
    return absl::FailedPreconditionError("a group needs a prompt, a seed and room for a token");
  }
  const int32_t pages = PagesFor(request.prompt_ids_size()) + PagesFor(request.max_tokens());
  if (pages > pool_.size()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "one sequence needs ", pages * kPageTokens, " tokens of KV cache, and there is memory for ",
        pool_.size() * kPageTokens, ". Lower rollout.max_tokens or model.seq_len."));
  }
  Group& group = groups_.emplace_back();
  for (const uint64_t seed : request.seeds()) {
    group.sequences.push_back(
        {.seed = seed,
         .most_tokens = MostTokens(request.max_tokens(), limits_.shortest_completion, seed)});
  }
  group.request = std::move(request);
  return absl::OkStatus();
}

void Scheduler::Release(int64_t group_id) {
  const auto group = std::ranges::find(groups_, group_id,
                                       [](const Group& each) { return each.request.group_id(); });
  if (group == groups_.end()) return;
  for (Sequence& sequence : group->sequences) Stop(*group, sequence, State::kFinished);
  Forget(group);
}

void Scheduler::Forget(std::list<Group>::iterator group) {
  for (Drawing& step : in_flight_) {
    for (auto& draw : step) {
      if (draw.first == &*group) draw = {};
    }
  }
  groups_.erase(group);
}

std::optional<StepPlan> Scheduler::Plan() {
  if (std::ssize(in_flight_) >= limits_.steps_in_flight) return std::nullopt;
  StepPlan plan;
  PlanPrefill(plan);
  if (drawing_.empty()) PlanDecode(plan);
  if (drawing_.empty()) return std::nullopt;
  in_flight_.push_back(std::exchange(drawing_, {}));
  return plan;
}

void Scheduler::PlanPrefill(StepPlan& plan) {
  int32_t running = 0;
  for (const Group& group : groups_) running += group.Count(State::kRunning);
  for (Group& group : groups_) {
    if (group.Count(State::kWaiting) > 0 && !Admit(group, running, plan)) return;
  }
}

// Starts as many of the group's waiting sequences as fit. Returns whether that was all of them.
bool Scheduler::Admit(Group& group, int32_t& running, StepPlan& plan) {
  // Waiting for room for the whole group keeps its prompt to one prefill.
  if (running > 0 && running + group.Count(State::kWaiting) > limits_.running_sequences) {
    return false;
  }
  const TokenIds& prompt = group.request.prompt_ids();
  const size_t root = plan.segments.size();
  for (Sequence& sequence : group.sequences) {
    if (sequence.state != State::kWaiting) continue;
    if (running == limits_.running_sequences) return false;
    const TokenIds& sampled = sequence.trajectory.token_ids();
    const bool first = plan.segments.size() == root;
    const int32_t rows = (first ? prompt.size() : 0) + sampled.size();
    const int32_t pages = PagesFor(prompt.size()) -
                          static_cast<int32_t>(group.prompt.pages.size()) +
                          PagesFor(sampled.size());
    // A spare page for each sequence, so that what is admitted is not preempted at once.
    if (running > 0 && pages + running + 1 > pool_.free()) return false;
    if (rows > 0 && !drawing_.empty() && std::ssize(plan.tokens) + rows > limits_.prefill_tokens) {
      return false;
    }

    if (first) {
      pool_.Grow(group.prompt, prompt.size());
      AddSegment(prompt, group.prompt, /*first_position=*/0, /*depth=*/0, plan);
    }
    if (!sampled.empty()) {
      pool_.Grow(sequence.cached, sampled.size());
      AddSegment(sampled, sequence.cached, prompt.size(), /*depth=*/1, plan);
      plan.segments[root].subtree_end = plan.segments.back().end;
    }
    sequence.state = State::kRunning;
    ++running;
    const PackedSegment& last = sampled.empty() ? plan.segments[root] : plan.segments.back();
    Draw(group, sequence, last.end - 1, plan);
  }
  return true;
}

void Scheduler::PlanDecode(StepPlan& plan) {
  while (PagesForNextTokens() > pool_.free()) {
    // A sequence needs all its tokens to be prefilled again.
    if (!in_flight_.empty()) return;
    PreemptNewest();
  }
  for (Group& group : groups_) {
    if (std::ranges::none_of(group.sequences, &Sequence::Decodes)) continue;
    plan.groups.push_back({.prompt = group.prompt});
    for (Sequence& sequence : group.sequences) {
      if (!sequence.Decodes()) continue;
      const int32_t index = sequence.cached.length;
      pool_.Grow(sequence.cached, index + 1);
      const bool known = index < sequence.trajectory.token_ids_size();
      plan.awaited_draws.push_back(known ? -1 : sequence.last_draw);
      Draw(group, sequence, std::ssize(plan.tokens), plan);
      plan.tokens.push_back(known ? sequence.trajectory.token_ids(index) : 0);
      plan.positions.push_back(group.prompt.length + index);
      plan.slots.push_back(sequence.cached.Slot(index));
      plan.groups.back().sequences.push_back(sequence.cached);
    }
  }
}

int32_t Scheduler::PagesForNextTokens() const {
  int32_t pages = 0;
  for (const Group& group : groups_) {
    for (const Sequence& sequence : group.sequences) {
      pages += sequence.Decodes() && sequence.cached.length % kPageTokens == 0;
    }
  }
  return pages;
}

void Scheduler::PreemptNewest() {
  for (Group& group : std::views::reverse(groups_)) {
    for (Sequence& sequence : std::views::reverse(group.sequences)) {
      if (sequence.state != State::kRunning) continue;
      ++preemptions_;
      return Stop(group, sequence, State::kWaiting);
    }
  }
}

void Scheduler::Stop(Group& group, Sequence& sequence, State state) {
  sequence.state = state;
  pool_.Release(sequence.cached);
  if (group.Count(State::kRunning) == 0) pool_.Release(group.prompt);
}

// The random number depends on the seed and the position alone, and not on the batch.
void Scheduler::Draw(Group& group, Sequence& sequence, int64_t row, StepPlan& plan) {
  sequence.last_draw = static_cast<int32_t>(drawing_.size());
  drawing_.emplace_back(&group, &sequence);
  plan.drawing_rows.push_back(row);
  plan.temperatures.push_back(group.request.temperature());
  plan.uniforms.push_back(UniformAt(sequence.seed, sequence.draws++));
}

std::vector<v1::GroupFinished> Scheduler::Advance(std::span<const int64_t> tokens,
                                                  std::span<const float> logprobs,
                                                  const v1::WeightVersion& version, double now) {
  for (size_t i = 0; i < in_flight_.front().size(); ++i) {
    const auto [group, sequence] = in_flight_.front()[i];
    if (group == nullptr || sequence->state == State::kFinished) continue;
    v1::Trajectory& trajectory = sequence->trajectory;
    if (group->first_token_time == 0) group->first_token_time = now;
    Append(tokens[i], logprobs[i], version, trajectory);
    const bool stopped = std::ranges::count(group->request.stop_token_ids(), tokens[i]) > 0;
    if (stopped || trajectory.token_ids_size() == sequence->most_tokens) {
      trajectory.set_finish_reason(stopped ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH);
      Stop(*group, *sequence, State::kFinished);
    }
  }
  in_flight_.pop_front();

  std::vector<v1::GroupFinished> finished;
  for (auto next = groups_.begin(); next != groups_.end();) {
    const auto group = next++;
    if (group->Count(State::kFinished) < std::ssize(group->sequences)) continue;
    v1::GroupFinished& result = finished.emplace_back();
    result.set_group_id(group->request.group_id());
    result.set_first_token_time(group->first_token_time);
    for (Sequence& each : group->sequences) *result.add_trajectories() = std::move(each.trajectory);
    Forget(group);
  }
  return finished;
}

}  // namespace hone
