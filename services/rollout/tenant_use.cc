#include "services/rollout/tenant_use.h"

#include <algorithm>
#include <functional>

namespace hone {

TenantUses CountUse(const std::list<LiveGroup>& groups) {
  TenantUses uses;
  for (const LiveGroup& group : groups) {
    if (!group.client.is_run()) continue;
    TenantUse& use = uses[group.client.tenant];
    const int32_t running_before = use.running;
    for (const LiveSequence& sequence : group.sequences) {
      const auto pages = static_cast<int32_t>(sequence.cached.pages.size());
      use.queued += sequence.phase == Phase::kQueued;
      use.pages += pages;
      if (sequence.phase != Phase::kRunning) continue;
      ++use.running;
      use.running_pages += pages;
    }
    const auto prompt_pages = static_cast<int32_t>(group.prompt.pages.size());
    use.pages += prompt_pages;
    if (use.running > running_before) use.running_pages += prompt_pages;
  }
  return uses;
}

int32_t FairPart(const TenantUses& uses, int32_t total) {
  int32_t active = 0;
  for (const auto& [tenant, use] : uses) active += use.queued + use.running > 0;
  return std::max(1, total / std::max(1, active));
}

std::vector<TenantId> ByMost(const TenantUses& uses, int32_t TenantUse::* what) {
  std::vector<TenantId> tenants;
  for (const auto& [tenant, use] : uses) tenants.push_back(tenant);
  std::ranges::stable_sort(tenants, std::greater(),
                           [&](TenantId tenant) { return uses.at(tenant).*what; });
  return tenants;
}

}  // namespace hone
