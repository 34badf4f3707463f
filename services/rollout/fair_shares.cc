// Whose turn it is in the Scheduler, and who gives way when places or pages run out.
//
// The API's sequences always give way first. A run that is within its fair part may take from one
// that is over it. Within a run, sequences between turns give way before the newest running ones.
#include <algorithm>
#include <ranges>

#include "services/rollout/scheduler.h"

namespace hone {
namespace {

int32_t MissingPages(const PagedTokens& cached, int32_t length) {
  return PagesFor(length) - static_cast<int32_t>(cached.pages.size());
}

Client RunOf(TenantId tenant) { return {Owner::kRun, tenant}; }

}  // namespace

// Those within their part take turns, and the others follow by their larger share, of the places or
// the pages. Pages between turns do not count, or a run could wait for ever with nothing running.
TenantId Scheduler::Neediest(const Waiting& waiting) const {
  if (waiting.size() == 1) return waiting.begin()->first;
  const TenantUses all = uses();
  return std::ranges::min(std::views::keys(waiting), {}, [&](TenantId tenant) {
    const TenantUse& use = all.at(tenant);
    const double share = std::max(1.0 * use.running / FairPart(all, limits_.running_sequences),
                                  1.0 * use.running_pages / FairPart(all, pool_.size()));
    return std::pair(share < 1 ? 0 : share, tenants_.at(tenant).last_admitted);
  });
}

// That of the tenant which has gone longest without a decode step.
const void* Scheduler::NextDecoder() const {
  const Tenant* next = nullptr;
  for (const LiveGroup& group : groups_) {
    const Tenant& tenant = tenants_.at(group.client.tenant);
    if ((next == nullptr || tenant.last_decoded < next->last_decoded) && group.Decodes()) {
      next = &tenant;
    }
  }
  return next != nullptr ? next->decoder : nullptr;
}

// Whether the group need not wait for other runs' sequences to finish.
bool Scheduler::ClaimsPlaces(const LiveGroup& group) const {
  if (tenants_.size() == 1 || !group.client.is_run()) return false;
  const TenantUses all = uses();
  const int32_t running = all.at(group.client.tenant).running;
  return running == 0 ||
         running + group.Count(Phase::kQueued) <= FairPart(all, limits_.running_sequences);
}

// Only a group that would otherwise leave the device idle takes pages from older ones of its run,
// or from a run that is within its part.
bool Scheduler::MakeRoom(const LiveGroup& group, const LiveSequence& sequence, bool alone,
                         const StepPlan& plan, Running& running) {
  const auto [owner, tenant] = group.client;
  if (running.Ahead(owner) == limits_.running_sequences &&
      !TakePlace(group.client, plan, running)) {
    return false;
  }
  const auto missing = [&] {
    return MissingPages(group.prompt, group.request.prompt_ids_size()) +
           MissingPages(sequence.cached, sequence.length());
  };
  const auto fits = [&] {
    // A spare page for each sequence, so that what is admitted is not preempted at once.
    const int32_t ahead = running.Ahead(group.client.owner);
    return missing() + (ahead > 0 ? ahead + 1 : 0) <= pool_.free() &&
           pool_.HasStatesFor(group.prompt, sequence.cached) &&
           running.run + running.api < limits_.running_sequences;
  };
  const auto evict = [&](TenantId from) { return EvictNewest(from, nullptr, &sequence); };
  while (!fits()) {
    if (owner == Owner::kApi) return false;
    if (PreemptApi()) {
      --running.api;
    } else if (!TakePages(tenant, missing(), plan, running) &&
               !EvictNewest(tenant, &group, &sequence) &&
               !(alone && std::ranges::any_of(ByMost(uses(), &TenantUse::pages), evict))) {
      return false;
    }
  }
  return true;
}

// A run with rows in the plan cannot give way until the next step.
bool Scheduler::TakePlace(Client client, const StepPlan& plan, Running& running) {
  if (tenants_.size() == 1 || !client.is_run()) return false;
  const TenantUses all = uses();
  const int32_t part = FairPart(all, limits_.running_sequences);
  const TenantId most = ByMost(all, &TenantUse::running).front();
  if (all.at(client.tenant).running >= part || all.at(most).running <= part || plan.Has(most)) {
    return false;
  }
  --running.run;
  return PreemptNewest(RunOf(most), /*keep_pages=*/true);
}

// Frees one sequence's pages for a run that wants that many more.
bool Scheduler::TakePages(TenantId tenant, int32_t pages, const StepPlan& plan, Running& running) {
  if (tenants_.size() == 1) return false;
  const TenantUses all = uses();
  const int32_t part = FairPart(all, pool_.size());
  if (all.at(tenant).pages + pages > part) return false;
  for (const TenantId other : ByMost(all, &TenantUse::pages)) {
    if (other == tenant || all.at(other).pages <= part) continue;
    if (EvictNewest(other)) return true;
    if (plan.Has(other) || all.at(other).running < 2) continue;
    --running.run;
    return PreemptNewest(RunOf(other));
  }
  return false;
}

// For a decode step. A run keeps its last running sequence while any other can give way.
void Scheduler::ReclaimPages() {
  if (PreemptApi()) return;
  const TenantUses all = uses();
  const std::vector<TenantId> tenants = ByMost(all, &TenantUse::pages);
  for (const TenantId tenant : tenants) {
    if (EvictNewest(tenant) || (all.at(tenant).running > 1 && PreemptNewest(RunOf(tenant)))) return;
  }
  for (const TenantId tenant : tenants) {
    if (PreemptNewest(RunOf(tenant))) return;
  }
}

bool Scheduler::PreemptApi() {
  if (groups_.empty() || groups_.back().client.is_run()) return false;
  return std::ranges::any_of(std::views::keys(tenants_), [this](TenantId tenant) {
    return PreemptNewest({Owner::kApi, tenant});
  });
}

// One that keeps its pages goes on from them, as after a turn.
bool Scheduler::PreemptNewest(Client client, bool keep_pages) {
  for (LiveGroup& group : std::views::reverse(groups_)) {
    if (group.client < client) break;
    if (group.client != client) continue;
    for (LiveSequence& sequence : std::views::reverse(group.sequences)) {
      if (sequence.phase != Phase::kRunning) continue;
      const bool keeps = keep_pages && sequence.length() > 0;
      preemptions_ += !keeps;
      Stop(group, sequence, keeps ? Phase::kPaused : Phase::kQueued);
      sequence.phase = Phase::kQueued;
      return true;
    }
  }
  return false;
}

// Takes the pages of a run's sequence that is not running. `older_stay` and the groups before it
// keep theirs.
bool Scheduler::EvictNewest(TenantId tenant, const LiveGroup* older_stay,
                            const LiveSequence* spared) {
  for (LiveGroup& group : std::views::reverse(groups_)) {
    if (&group == older_stay) break;
    if (group.client != RunOf(tenant)) continue;
    for (LiveSequence& sequence : std::views::reverse(group.sequences)) {
      if (!sequence.holds_pages || sequence.phase == Phase::kRunning || &sequence == spared)
        continue;
      const int32_t free = pool_.free();
      FreePages(group, sequence);
      preemptions_ += pool_.free() > free;
      return true;
    }
  }
  return false;
}

}  // namespace hone
