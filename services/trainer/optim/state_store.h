// Where an optimizer's state lives: on the device, or in the host's memory, from which it streams
// through the device piece by piece.
#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <span>

#include "services/trainer/optim/stretch.h"

namespace hone {

// A share of an optimizer step.
struct Piece {
  Stretch stretch;  // with state from the store
  double rate = 1;  // as a multiple of the step's
  Update update;
};

class StateStore {
 public:
  StateStore(at::Device device, bool offloaded);

  bool offloaded() const { return offloaded_; }
  Tensor Zeros(int64_t size, at::ScalarType type) const;

  // Updates each piece in turn. While one with offloaded state is computed, the next one's is
  // copied in and the last one's out. All those copies are done when this returns.
  void Apply(std::span<const Piece> pieces, const StepSettings& settings) const;

 private:
  at::Device device_;
  bool offloaded_;
  std::optional<c10::Stream> uploads_;  // a CPU has no queues, and copies at once
  std::optional<c10::Stream> downloads_;
};

}  // namespace hone
