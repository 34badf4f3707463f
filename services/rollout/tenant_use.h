// What each run holds of a scheduler's sequences and pages.
#pragma once

#include <cstdint>
#include <list>
#include <map>

#include "services/rollout/live_group.h"

namespace hone {

struct TenantUse {
  int32_t queued = 0;
  int32_t running = 0;
  int32_t pages = 0;
  int32_t running_pages = 0;  // those that running sequences read
};

using TenantUses = std::map<TenantId, TenantUse>;

// Of the runs that have groups. The API's are left out.
TenantUses CountUse(const std::list<LiveGroup>& groups);

// An equal part of `total` for each run that has sequences queued or running, and at least 1.
int32_t FairPart(const TenantUses& uses, int32_t total);

// The runs in order of how much they have of `what`, most first.
std::vector<TenantId> ByMost(const TenantUses& uses, int32_t TenantUse::* what);

}  // namespace hone
