// The little that a rendezvous needs of sockets besides c10d's store.
#pragma once

#include "common/collectives/rendezvous.h"

namespace hone {

struct Listener {
  int descriptor = -1;  // the caller's to close
  int port = 0;
};

absl::StatusOr<Listener> Listen(const MeetingPoint& where);

// OK if something accepts a connection there within `patience`.
absl::Status Knock(const MeetingPoint& where, absl::Duration patience);

std::string ToString(const MeetingPoint& where);

}  // namespace hone
