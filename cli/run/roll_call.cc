#include "cli/run/roll_call.h"

#include <algorithm>

namespace hone {
namespace {

// Enough to execute itself again, and to register.
constexpr double kReturnSeconds = 10;
// Run.workers is cut at this length, and then says nothing of the others.
constexpr int kWorkersListed = 64;

}  // namespace

void RollCall::Note(const v1::Run& run) {
  for (const std::string& name : run.workers()) {
    Worker& worker = workers_[name];
    if (worker.presence == Presence::kAbsent) worker = {};
  }
  if (run.workers_size() >= kWorkersListed) return;
  const auto is_listed = [&](const std::string& name) {
    return std::ranges::count(run.workers(), name) > 0;
  };
  std::erase_if(workers_, [&](const auto& entry) {
    return entry.second.presence == Presence::kReplaced && !is_listed(entry.first);
  });
  for (auto& [name, worker] : workers_) {
    if (worker.presence == Presence::kPresent && !is_listed(name))
      worker = {.presence = Presence::kAbsent};
  }
}

void RollCall::NoteRestart(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  if (found->second.presence == Presence::kAbsent) {
    workers_.erase(found);
  } else {
    found->second.presence = Presence::kReplaced;  // the name in the list is still the old one's
  }
}

std::vector<std::string> RollCall::TakeMissing() {
  std::vector<std::string> missing;
  for (const auto& [name, worker] : workers_) {
    if (worker.presence == Presence::kAbsent && worker.absence.seconds() > kReturnSeconds)
      missing.push_back(name);
  }
  for (const std::string& name : missing) workers_.erase(name);
  return missing;
}

}  // namespace hone
