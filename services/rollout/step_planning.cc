// How the Scheduler fills the next step.
#include <algorithm>

#include "absl/types/span.h"
#include "common/base/random.h"
#include "services/rollout/scheduler.h"

namespace hone {
namespace {

// With several runs, one's stream of prompts must not keep the others from decoding.
constexpr int32_t kMostPrefillsInARow = 4;

// Appends the rows of `ids` from `first` on. `cached` has room for them all.
void AddRows(absl::Span<const int32_t> ids, int32_t first, const PagedTokens& cached,
             int32_t tokens_before, StepPlan& plan) {
  for (int32_t i = first; i < std::ssize(ids); ++i) {
    plan.tokens.push_back(ids[i]);
    plan.positions.push_back(tokens_before + i);
    plan.slots.push_back(cached.Slot(i));
  }
}

void AddSegment(absl::Span<const int32_t> ids, const PagedTokens& cached, int32_t tokens_before,
                int32_t depth, StepPlan& plan) {
  const auto begin = static_cast<int32_t>(plan.tokens.size());
  AddRows(ids, /*first=*/0, cached, tokens_before, plan);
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
  in_flight_.push_back(std::exchange(drawing_, {}));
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

void Scheduler::AddExtension(LiveGroup& group, LiveSequence& sequence, StepPlan& plan) {
  const int32_t cached = sequence.cached.length;
  pool_.Grow(sequence.cached, sequence.length());
  AddRows(sequence.tokens, cached, sequence.cached, group.prompt.length, plan);
  plan.extensions.push_back({group.prompt, sequence.cached, sequence.length() - cached});
  AddDraw(group, sequence, std::ssize(plan.tokens) - 1, plan);
}

// `root` is the index that the prompt's segment has, or is to have.
void Scheduler::AddPrefill(LiveGroup& group, LiveSequence& sequence, size_t root, StepPlan& plan) {
  const auto& prompt = group.request.prompt_ids();
  if (plan.segments.size() == root) {
    pool_.Grow(group.prompt, prompt.size());
    AddSegment(prompt, group.prompt, /*tokens_before=*/0, /*depth=*/0, plan);
  }
  if (!sequence.tokens.empty()) {
    pool_.Grow(sequence.cached, sequence.length());
    AddSegment(sequence.tokens, sequence.cached, prompt.size(), /*depth=*/1, plan);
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
      pool_.Grow(sequence.cached, index + 1);
      const bool known = index < sequence.length();
      plan.awaited_draws.push_back(known ? -1 : sequence.last_draw);
      AddDraw(group, sequence, std::ssize(plan.tokens), plan);
      plan.tokens.push_back(known ? sequence.tokens[index] : 0);
      plan.positions.push_back(group.prompt.length + index);
      plan.slots.push_back(sequence.cached.Slot(index));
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
