// What JoinGroup makes once all members have come. Each of these throws if it fails.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "common/collectives/rendezvous.h"

namespace hone {

using StorePointer = c10::intrusive_ptr<c10d::Store>;
using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

// It listens on `address`, or on the interface that GLOO_SOCKET_IFNAME names.
BackendPointer ConnectGloo(const StorePointer& store, const Membership& membership,
                           const std::string& address, absl::Duration patience);
std::unique_ptr<Communicator> OverGloo(BackendPointer backend, const Membership& membership);

std::unique_ptr<Communicator> OverNccl(const StorePointer& store, const Membership& membership);

inline c10d::AllreduceOptions OptionsFor(Reduction reduction) {
  c10d::AllreduceOptions options;
  options.reduceOp = reduction == Reduction::kSum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX;
  return options;
}

// LibTorch adds a stack, and Gloo a place in its source.
std::string ReasonOf(const std::exception& error);

}  // namespace hone
