// How the Scheduler fills the next step.
#include <algorithm>

#include "common/base/random.h"
#include "common/images/image_tokens.h"
#include "services/rollout/scheduler.h"

namespace hone {
namespace {

// With several runs, one's stream of prompts must not keep the others from decoding.
constexpr int32_t kMostPrefillsInARow = 4;

void EndSegment(int32_t depth, StepPlan& plan) {
  const int32_t begin = plan.segments.empty() ? 0 : plan.segments.back().end;
  const auto end = static_cast<int32_t>(plan.tokens.size());
  plan.segments.push_back({begin, end, end, depth});
}

// Gives the rows that are in no range yet to that tenant.
void ExtendRanges(TenantId tenant, StepPlan& plan) {
  const int64_t begin = plan.ranges.empty() ? 0 : plan.ranges.back().end;
  if (plan.ranges.empty() || plan.ranges.back().tenant != tenant) {
    plan.ranges.push_back({tenant, begin});
  }
  plan.ranges.back().end = std::ssize(plan.tokens);
}

}  // namespace

std::optional<StepPlan> Scheduler::Plan() {
  if (std::ssize(in_flight_) >= limits_.steps_in_flight) return std::nullopt;
  StepPlan plan;
  if (tenants_.size() == 1 || prefills_in_a_row_ < kMostPrefillsInARow) PlanPrefill(plan);
  if (drawing_.empty()) PlanDecode(plan);
  // Making room to decode may have left nothing running.
  if (drawing_.empty() && in_flight_.empty()) PlanPrefill(plan);
  stalled_ = drawing_.empty() && in_flight_.empty();
  if (drawing_.empty()) return std::nullopt;
  prefills_in_a_row_ = plan.decodes() ? 0 : std::min(prefills_in_a_row_ + 1, kMostPrefillsInARow);
  plan.returns_experts = !routing_.empty();
  in_flight_.push_back({std::exchange(drawing_, {}), std::exchange(routing_, {})});
  return plan;
}

void Scheduler::PlanPrefill(StepPlan& plan) {
  Running running;
  Waiting waiting;
  for (LiveGroup& group : groups_) {
    (group.client.is_run() ? running.run : running.api) += group.Count(Phase::kRunning);
    if (group.client.is_run() && group.Count(Phase::kQueued) > 0) {
      waiting[group.client.tenant].push_back(&group);
    }
  }
  // None passes the neediest, so what comes free is kept for it.
  while (!waiting.empty()) {
    const TenantId tenant = Neediest(waiting);
    std::deque<LiveGroup*>& line = waiting.at(tenant);
    if (!Admit(*line.front(), running, plan)) return;
    line.pop_front();
    if (line.empty()) waiting.erase(tenant);
  }
  for (LiveGroup& group : groups_) {
    if (group.client.is_run() || group.Count(Phase::kQueued) == 0) continue;
    if (!Admit(group, running, plan)) return;
  }
}

bool Scheduler::CanJoin(TenantId tenant, const StepPlan& plan) const {
  if (plan.ranges.empty() || plan.ranges.front().tenant == tenant) return true;
  return limits_.mixed_prefills &&
         tenants_.at(plan.ranges.front().tenant).decoder == tenants_.at(tenant).decoder;
}

// Starts as many of the group's queued sequences as fit. Returns whether later groups may follow.
bool Scheduler::Admit(LiveGroup& group, Running& running, StepPlan& plan) {
  const auto [owner, tenant] = group.client;
  if (!CanJoin(tenant, plan)) return false;
  const bool alone = running.Ahead(owner) == 0;
  const bool under_way = group.request.has_turns() && group.prompt.length > 0;
  // Waiting for room for the whole group keeps its prompt to one prefill.
  if (!alone && !under_way &&
      running.Ahead(owner) + group.Count(Phase::kQueued) > limits_.running_sequences &&
      !ClaimsPlaces(group)) {
    return false;
  }
  const size_t root = plan.segments.size();
  for (LiveSequence& sequence : group.sequences) {
    if (sequence.phase != Phase::kQueued) continue;
    // A recurrent state cannot give back its last token, which the next must be drawn from.
    if (sequence.length() > 0 && sequence.cached.length == sequence.length())
      pool_.Release(sequence.cached);
    const bool first = plan.segments.size() == root;
    // One that lost its own pages can still read the prompt's.
    sequence.holds_pages |= under_way && first && group.prompt.length > 0 && sequence.length() > 0;
    const bool extends = sequence.holds_pages;
    if (extends ? !plan.segments.empty() : !plan.extensions.empty()) continue;
    const int32_t rows = (first && !extends ? group.request.prompt_ids_size() : 0) +
                         sequence.length() - sequence.cached.length;
    if (rows > 0 && !drawing_.empty() && std::ssize(plan.tokens) + rows > limits_.prefill_tokens) {
      return false;
    }
    if (!MakeRoom(group, sequence, alone, plan, running)) return false;

    sequence.phase = Phase::kRunning;
    sequence.holds_pages = true;
    ++(group.client.is_run() ? running.run : running.api);
    extends ? AddExtension(group, sequence, plan) : AddPrefill(group, sequence, root, plan);
    ExtendRanges(tenant, plan);
    tenants_.at(tenant).last_admitted = ++ticks_;
  }
  return true;
}

// Those that are not cached, up to `end`. A token that is still being drawn is left as 0.
void Scheduler::AddOwnRows(LiveGroup& group, LiveSequence& sequence, int32_t end, StepPlan& plan) {
  const int32_t first = sequence.cached.length;
  pool_.Grow(sequence.cached, end);
  if (first == end) return;
  if (pool_.recurrent()) {
    plan.states_from.push_back(first == 0 ? group.prompt.state : sequence.cached.state);
    plan.states_to.push_back(sequence.cached.state);
  }
  if (group.request.returns_experts()) {
    routing_.push_back({&group, &sequence, sequence.stops, std::ssize(plan.tokens), first, end});
  }
  for (int32_t i = first; i < end; ++i) {
    plan.tokens.push_back(i < sequence.length() ? sequence.tokens[i] : 0);
    plan.positions.push_back(group.next_position + i);
    plan.slots.push_back(sequence.cached.Slot(i));
  }
}

void Scheduler::AddPrompt(LiveGroup& group, StepPlan& plan) {
  const auto& ids = group.request.prompt_ids();
  const int64_t first_row = std::ssize(plan.tokens);
  pool_.Grow(group.prompt, ids.size());
  if (pool_.recurrent()) plan.states_to.push_back(group.prompt.state);
  if (group.request.returns_experts())
    routing_.push_back({.group = &group, .first_row = first_row, .end = ids.size()});
  if (group.images) plan.images.emplace_back(first_row, group.images);
  plan.tokens.insert(plan.tokens.end(), ids.begin(), ids.end());
  group.next_position = AppendPositions(0, ids.size(), group.request.images(), plan.positions);
  for (int32_t i = 0; i < ids.size(); ++i) plan.slots.push_back(group.prompt.Slot(i));
  EndSegment(/*depth=*/0, plan);
}

void Scheduler::AddExtension(LiveGroup& group, LiveSequence& sequence, StepPlan& plan) {
  const int32_t rows = sequence.length() - sequence.cached.length;
  AddOwnRows(group, sequence, sequence.length(), plan);
  plan.extensions.push_back({group.prompt, sequence.cached, rows});
  AddDraw(group, sequence, std::ssize(plan.tokens) - 1, plan);
}

// `root` is the index that the prompt's segment has, or is to have.
void Scheduler::AddPrefill(LiveGroup& group, LiveSequence& sequence, size_t root, StepPlan& plan) {
  if (plan.segments.size() == root) AddPrompt(group, plan);
  AddOwnRows(group, sequence, sequence.length(), plan);
  plan.states_from.clear();  // a segment goes on from its parent
  if (!sequence.tokens.empty()) {
    EndSegment(/*depth=*/1, plan);
    plan.segments[root].subtree_end = plan.segments.back().end;
  }
  const PackedSegment& last = sequence.tokens.empty() ? plan.segments[root] : plan.segments.back();
  AddDraw(group, sequence, last.end - 1, plan);
}

void Scheduler::PlanDecode(StepPlan& plan) {
  while (PagesForNextTokens() > pool_.free()) {
    // The step in flight may yet free some.
    if (!in_flight_.empty()) return;
    ReclaimPages();
  }
  const void* decoder = NextDecoder();
  ++ticks_;
  for (LiveGroup& group : groups_) {
    Tenant& tenant = tenants_.at(group.client.tenant);
    if (tenant.decoder != decoder || !group.Decodes()) continue;
    tenant.last_decoded = ticks_;
    plan.groups.push_back({.prompt = group.prompt});
    for (LiveSequence& sequence : group.sequences) {
      if (!sequence.Decodes()) continue;
      const int32_t index = sequence.cached.length;
      plan.awaited_draws.push_back(index < sequence.length() ? -1 : sequence.last_draw);
      AddDraw(group, sequence, std::ssize(plan.tokens), plan);
      AddOwnRows(group, sequence, index + 1, plan);
      plan.groups.back().sequences.push_back(sequence.cached);
    }
    ExtendRanges(group.client.tenant, plan);
  }
}

int32_t Scheduler::PagesForNextTokens() const {
  int32_t pages = 0;
  for (const LiveGroup& group : groups_) {
    for (const LiveSequence& sequence : group.sequences) {
      pages += sequence.Decodes() && sequence.cached.length % kPageTokens == 0;
    }
  }
  return pages;
}

// The random number depends on the seed and the position alone, and not on the batch.
void Scheduler::AddDraw(LiveGroup& group, LiveSequence& sequence, int64_t row, StepPlan& plan) {
  const v1::StartGroup& request = group.request;
  const float uniform = UniformAt(sequence.seed, sequence.planned++);
  sequence.last_draw = static_cast<int32_t>(drawing_.size());
  drawing_.push_back(
      {&group, &sequence, sequence.stops, static_cast<int32_t>(plan.ranked_draws.size())});
  plan.drawing_rows.push_back(row);
  plan.temperatures.push_back(request.temperature());
  plan.uniforms.push_back(uniform);
  if (request.temperature() > 0 && (request.top_p() < 1 || request.top_k() > 0)) {
    plan.narrow_draws.push_back(
        {sequence.last_draw, request.temperature(), uniform, request.top_p(), request.top_k()});
  }
  if (group.top_logprobs > 0) plan.ranked_draws.push_back(sequence.last_draw);
}

}  // namespace hone
