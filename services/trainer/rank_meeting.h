// The store at which a trainer's ranks meet. Rank 0 hosts it, and the orchestrator tells the others
// where.
#pragma once

#include "absl/status/statusor.h"
#include "common/service/address.h"

namespace hone {

// For as long as the process lives. It takes another port if that of `master` is in use, as it is
// by torchrun's own store. The host that it gives is an IP address.
absl::StatusOr<Address> HostRankMeeting(const Address& master, const Address& orchestrator);

}  // namespace hone
