// Writes the trainer's state while it goes on training.
#pragma once

#include <functional>
#include <thread>

#include "services/trainer/checkpoint/state_files.h"

namespace hone {

class BackgroundWriter {
 public:
  using Done = std::function<void(v1::CheckpointSaved)>;

  // Both must outlive it.
  BackgroundWriter(const BaseModel& base, const v1::RunSpec& spec) : base_(base), spec_(spec) {}
  ~BackgroundWriter() { Await(); }

  // Waits for the last write, and returns once `state` is free to change: when it has been copied
  // or, if the host has no room for a copy, written. `done` may be called on another thread.
  void Write(TrainerState state, std::filesystem::path checkpoint, Done done);

 private:
  void Await();
  v1::CheckpointSaved WriteNow(const TrainerState& state,
                               const std::filesystem::path& checkpoint) const;

  const BaseModel& base_;
  const v1::RunSpec& spec_;
  std::jthread thread_;
};

}  // namespace hone
