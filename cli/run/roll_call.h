// Finds the workers that lost their lease and did not come back, as one that still runs would.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/stopwatch.h"
#include "hone/v1/runs.pb.h"

namespace hone {

class RollCall {
 public:
  void Note(const v1::Run& run);
  // A new process has taken this name. The orchestrator bounds the wait for its first lease.
  void NoteRestart(const std::string& worker);
  // Names each only once.
  std::vector<std::string> TakeMissing();

 private:
  enum class Presence : uint8_t { kPresent, kAbsent, kReplaced };
  struct Worker {
    Presence presence = Presence::kPresent;
    Stopwatch absence;
  };

  std::map<std::string, Worker> workers_;
};

}  // namespace hone
