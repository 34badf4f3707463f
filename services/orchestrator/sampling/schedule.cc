#include "services/orchestrator/sampling/schedule.h"

#include <algorithm>

namespace hone {

void Schedule::AddGroup(int64_t group, int64_t step) {
  waiting_.emplace(step, group);
  if (step == kEvalStep) ++unfinished_eval_groups_;
}

void Schedule::RemoveServer(int64_t server) {
  load_.erase(server);
  std::erase_if(running_, [&](const auto& entry) {
    if (entry.second.server != server) return false;
    waiting_.emplace(entry.second.step, entry.first);
    return true;
  });
}

bool Schedule::MayStart(int64_t step) const {
  if (load_.empty() || (max_inflight_ && std::ssize(running_) >= *max_inflight_)) return false;
  if (unfinished_eval_groups_ > 0) return step == kEvalStep;
  // The batch of step s is trained on version s - 1.
  return version_ >= step - 1 - max_staleness_;
}

std::vector<Schedule::Assignment> Schedule::Assign() {
  std::vector<Assignment> started;
  while (!waiting_.empty() && MayStart(waiting_.begin()->first)) {
    const auto [step, group] = waiting_.extract(waiting_.begin()).value();
    auto& [server, load] =
        *std::ranges::min_element(load_, {}, [](const auto& entry) { return entry.second; });
    ++load;
    started.push_back({server, group, step});
    running_.emplace(group, started.back());
  }
  return started;
}

bool Schedule::Runs(int64_t server, int64_t group) const {
  const auto found = running_.find(group);
  return found != running_.end() && found->second.server == server;
}

bool Schedule::IsBusy(int64_t server) const {
  return std::ranges::any_of(running_,
                             [&](const auto& entry) { return entry.second.server == server; });
}

void Schedule::Finish(int64_t server, int64_t group) {
  if (!Runs(server, group)) return;
  if (const auto open = load_.find(server); open != load_.end()) --open->second;
  if (running_.extract(group).mapped().step == kEvalStep) --unfinished_eval_groups_;
}

std::vector<Schedule::Assignment> Schedule::Running() const {
  std::vector<Assignment> running;
  for (const auto& [group, assignment] : running_) running.push_back(assignment);
  return running;
}

}  // namespace hone
