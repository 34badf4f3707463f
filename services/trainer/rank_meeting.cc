#include "services/trainer/rank_meeting.h"

#include <cstdlib>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/collectives/rendezvous.h"
#include "common/service/log.h"

namespace hone {
namespace {

// A pod's name resolves only some time after it has started.
constexpr double kNameSeconds = 60;

absl::StatusOr<std::string> AwaitAddressToward(const std::string& host) {
  const Stopwatch waited;
  for (bool told = false;; told = true) {
    absl::StatusOr<std::string> address = LocalAddressToward(host);
    if (address.ok()) return address;
    if (waited.seconds() > kNameSeconds) return WithContext(address.status(), "MASTER_ADDR");
    if (!told) LogWarning("MASTER_ADDR: ", address.status().message(), "; still trying");
    absl::SleepFor(absl::Seconds(1));
  }
}

}  // namespace

absl::StatusOr<Address> HostRankMeeting(const Address& master, const Address& orchestrator) {
  HONE_ASSIGN_OR_RETURN(std::string host, AwaitAddressToward(master.host));
  // Debian's /etc/hosts gives a machine's own name a loopback address.
  if (Address{host}.IsLoopback() && !master.IsLoopback()) {
    HONE_ASSIGN_OR_RETURN(host, LocalAddressToward(orchestrator.host));
    if (Address{host}.IsLoopback()) {
      const std::string why = absl::StrCat(
          "MASTER_ADDR ", master.host, " is a loopback address here, so ranks on other machines ",
          "cannot reach this one; give its IP address, with torchrun as --local-addr");
      // Were all the ranks on this machine, `master` would have been loopback itself.
      if (std::getenv("LOCAL_WORLD_SIZE") != nullptr) return BadInput(why);
      LogWarning(why);
    }
  }
  auto started = RendezvousHost::Start({host, master.port});
  if (!started.ok() && master.port != 0) started = RendezvousHost::Start({host, 0});
  HONE_RETURN_IF_ERROR(started.status());
  static const RendezvousHost* const kept = started->release();
  return Address{kept->where().host, kept->where().port};
}

}  // namespace hone
