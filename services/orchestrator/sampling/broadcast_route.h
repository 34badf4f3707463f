// Weights that the trainer broadcasts. It forms the groups, and tries again when one fails.
#pragma once

#include <set>
#include <vector>

#include "services/orchestrator/sampling/weight_route.h"

namespace hone {

// Servers that need a snapshot have a group apart, so that the others neither receive it nor wait
// for it. A group stays for as long as it has the right members.
class BroadcastRoute final : public WeightRoute {
 public:
  // The pause before a retry doubles from `first_pause_seconds`.
  explicit BroadcastRoute(RelayState& state, double first_pause_seconds = 0.25)
      : state_(state), first_pause_seconds_(first_pause_seconds) {}

  void OnRemoved(int64_t server) override;
  absl::Status OnUpdated(int64_t server, const v1::WeightsUpdated& reply) override;
  absl::Status OnSent(const v1::WeightsSent& reply) override;
  void Advance() override;

 private:
  struct Group {
    int64_t id = 0;  // 0 while there is none
    std::vector<int64_t> servers;
    int64_t transfer = 0;
    std::set<int64_t> awaited;  // the workers that have yet to answer that
  };
  struct Lane {
    Group group;
    int failures = 0;  // in a row
    Stopwatch since_failure;
    std::vector<int64_t> failed;  // the servers that the last one was with
  };

  absl::Status OnAnswer(int64_t worker, int64_t transfer, const std::string* error);
  void Advance(Lane& lane, Lane& other, bool has_base);
  void Start(Group& group);
  void Dissolve(Group& group);

  RelayState& state_;
  const double first_pause_seconds_;
  Lane followers_, newcomers_;
  int64_t last_group_ = 0;
};

}  // namespace hone
