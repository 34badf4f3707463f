// Decides which group starts on which rollout server, and when. It knows only ids.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace hone {

// A group is taken to wait on its server until that has the newest version.
class Schedule {
 public:
  // Groups added under this step evaluate the current version. No other group starts until they
  // have all finished, and the version must not change meanwhile.
  static constexpr int64_t kEvalStep = 0;

  struct Assignment {
    int64_t server;
    int64_t group;
    int64_t step;
  };

  Schedule(int64_t max_staleness, std::optional<int64_t> max_inflight)
      : max_staleness_(max_staleness), max_inflight_(max_inflight) {}

  // `step` is the first of the group's batch.
  void AddGroup(int64_t group, int64_t step);
  void AddServer(int64_t server) { load_.emplace(server, 0); }
  // It is given no more groups.
  void DrainServer(int64_t server) { load_.erase(server); }
  // Its groups wait for another server, ahead of those of later steps.
  void RemoveServer(int64_t server);
  void SetVersion(int64_t version) { version_ = version; }

  // The groups to start now, earliest step first, each on the least loaded server.
  std::vector<Assignment> Assign();

  // It does nothing if that server is not the one running the group.
  void Finish(int64_t server, int64_t group);

  std::vector<Assignment> Running() const;
  bool Runs(int64_t server, int64_t group) const;
  bool IsBusy(int64_t server) const;
  int64_t waiting_count() const { return std::ssize(waiting_); }
  int64_t running_count() const { return std::ssize(running_); }

 private:
  bool MayStart(int64_t step) const;

  const int64_t max_staleness_;
  const std::optional<int64_t> max_inflight_;
  int64_t version_ = 0;
  int64_t unfinished_eval_groups_ = 0;
  std::set<std::pair<int64_t, int64_t>> waiting_;  // (step, group)
  std::map<int64_t, Assignment> running_;          // by group
  std::map<int64_t, int64_t> load_;                // running groups, by open server
};

}  // namespace hone
