#include "common/collectives/rendezvous.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/collectives/backends.h"
#include "common/collectives/sockets.h"

namespace hone {
namespace {

// All have come by then, so connecting takes long only if one has just gone.
constexpr absl::Duration kMostToConnect = absl::Seconds(60);

class StoreHost final : public RendezvousHost {
 public:
  StoreHost(MeetingPoint where, StorePointer store)
      : where_(std::move(where)), store_(std::move(store)) {}
  const MeetingPoint& where() const override { return where_; }

 private:
  const MeetingPoint where_;
  const StorePointer store_;
};

// c10d's own waits cannot be called off, and do not say who is missing.
class Patience {
 public:
  Patience(absl::Duration timeout, const std::stop_token& stop)
      : deadline_(absl::Now() + timeout), stop_(stop) {}

  // False once there is none left.
  bool Pause() {
    if (stop_.stop_requested() || absl::Now() > deadline_) return false;
    absl::SleepFor(pause_);
    pause_ = std::min(pause_ * 1.3, absl::Milliseconds(100));
    return true;
  }
  absl::Status Ended(std::string_view why) const {
    return stop_.stop_requested() ? absl::CancelledError("the meeting was called off")
                                  : absl::DeadlineExceededError(why);
  }

 private:
  const absl::Time deadline_;
  const std::stop_token& stop_;
  absl::Duration pause_ = absl::Milliseconds(1);
};

absl::Status AwaitHost(const MeetingPoint& where, Patience& patience) {
  while (true) {
    const absl::Status open = Knock(where, absl::Seconds(2));
    if (open.ok()) return open;
    if (!patience.Pause()) return patience.Ended(open.message());
  }
}

absl::Status AwaitMembers(c10d::Store& store, const MeetingPoint& where,
                          const Membership& membership, Patience& patience) {
  const auto key = [](int rank) { return absl::StrCat("came/", rank); };
  if (store.add(key(membership.rank), 1) > 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        "another process is ", membership.name_of(membership.rank), " at ", ToString(where)));
  }
  for (int64_t came = store.add("came", 1); came < membership.size; came = store.add("came", 0)) {
    if (patience.Pause()) continue;
    std::vector<std::string> missing;
    for (int rank = 0; rank < membership.size; ++rank) {
      if (!store.check({key(rank)})) missing.push_back(membership.name_of(rank));
    }
    if (missing.empty()) break;
    return patience.Ended(absl::StrCat(absl::StrJoin(missing, ", "), " did not come to ",
                                       ToString(where), " in ",
                                       absl::FormatDuration(membership.timeout)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Communicator>> Meet(const MeetingPoint& where,
                                                   const Membership& membership,
                                                   Patience& patience) {
  const absl::Duration to_connect = std::min(membership.timeout, kMostToConnect);
  const c10d::TCPStoreOptions options = {.port = static_cast<uint16_t>(where.port),
                                         .waitWorkers = false,
                                         .timeout = absl::ToChronoMilliseconds(to_connect)};
  const StorePointer store = c10::make_intrusive<c10d::PrefixStore>(
      "hone/" + membership.group, c10::make_intrusive<c10d::TCPStore>(where.host, options));
  HONE_RETURN_IF_ERROR(AwaitMembers(*store, where, membership, patience));
  if (membership.device.is_cuda()) return OverNccl(store, membership);
  HONE_ASSIGN_OR_RETURN(const std::string address, LocalAddressToward(where.host));
  return OverGloo(ConnectGloo(store, membership, address, to_connect), membership);
}

}  // namespace

std::string ReasonOf(const std::exception& error) {
  std::string_view text = error.what();
  text = text.substr(0, text.find("\nException raised from "));
  text = text.substr(0, text.find(". This is typically caused"));
  if (text.starts_with('[') && absl::StrContains(text, "] "))
    text.remove_prefix(text.find("] ") + 2);
  return std::string(text);
}

absl::StatusOr<std::unique_ptr<RendezvousHost>> RendezvousHost::Start(const MeetingPoint& where) {
  // By itself, the store would listen on every interface.
  HONE_ASSIGN_OR_RETURN(const Listener listener, Listen(where));
  const c10d::TCPStoreOptions options = {.port = static_cast<uint16_t>(listener.port),
                                         .isServer = true,
                                         .waitWorkers = false,
                                         .timeout = absl::ToChronoMilliseconds(kMostToConnect),
                                         .masterListenFd = listener.descriptor};
  try {
    return std::make_unique<StoreHost>(MeetingPoint{where.host, listener.port},
                                       c10::make_intrusive<c10d::TCPStore>(where.host, options));
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot host a meeting on ", ToString(where), ": ", ReasonOf(error)));
  }
}

absl::StatusOr<std::unique_ptr<Communicator>> JoinGroup(const MeetingPoint& where,
                                                        const Membership& membership,
                                                        const std::stop_token& stop) {
  if (membership.size == 1) return Communicator::Alone(membership.device);
  const InPhase waiting(WorkPhase::kWaiting);
  Patience patience(membership.timeout, stop);
  HONE_RETURN_IF_ERROR(AwaitHost(where, patience));
  try {
    return Meet(where, membership, patience);
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("the meeting at ", ToString(where), " failed: ", ReasonOf(error)));
  }
}

}  // namespace hone
