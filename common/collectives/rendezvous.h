// Where processes meet to form groups: a c10d TCPStore, which one of them or torchrun hosts.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/collectives/communicator.h"

namespace hone {

struct MeetingPoint {
  std::string host;
  int port = 0;
};

// It listens on that address alone, until it is destroyed.
class RendezvousHost {
 public:
  // Port 0 takes a free one.
  static absl::StatusOr<std::unique_ptr<RendezvousHost>> Start(const MeetingPoint& where);
  virtual ~RendezvousHost() = default;

  virtual const MeetingPoint& where() const = 0;
};

struct Membership {
  std::string group;  // never used at this meeting point before
  int rank = 0;
  int size = 1;
  // What errors call a member.
  std::function<std::string(int rank)> name_of = [](int rank) {
    return "rank " + std::to_string(rank);
  };
  at::Device device = at::kCPU;
  absl::Duration timeout = absl::Minutes(10);  // for all to come, and then for each operation
};

// Waits for the host and for all members; an error names those that did not come. Thread-safe.
// A host that is stopped, and not dead, holds it up until its socket closes.
absl::StatusOr<std::unique_ptr<Communicator>> JoinGroup(const MeetingPoint& where,
                                                        const Membership& membership,
                                                        const std::stop_token& stop = {});

// This machine's address on the route to `host`. Nothing is sent.
absl::StatusOr<std::string> LocalAddressToward(const std::string& host);

}  // namespace hone
