#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "common/collectives/backends.h"

namespace hone {

BackendPointer ConnectGloo(const StorePointer& store, const Membership& membership,
                           const std::string& address, absl::Duration patience) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(absl::ToChronoMilliseconds(patience));
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  options->devices = {interface != nullptr && *interface != '\0'
                          ? ProcessGroupGloo::createDeviceForInterface(interface)
                          : ProcessGroupGloo::createDeviceForHostname(address)};
  options->threads = 1;
  return c10::make_intrusive<ProcessGroupGloo>(store, membership.rank, membership.size, options);
}

}  // namespace hone
