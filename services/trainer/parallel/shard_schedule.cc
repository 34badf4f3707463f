#include "services/trainer/parallel/shard_schedule.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "common/model/shards.h"

namespace hone {
namespace {

struct Visit {
  int64_t layer;
  bool backward = false;
};

class Scheduler {
 public:
  explicit Scheduler(const PassPlan& plan) : plan_(plan) {
    for (int64_t pass = 0; pass < plan.passes; ++pass) {
      visits_.push_back({kOuterLayer});
      for (int64_t layer = 0; layer < plan.layers; ++layer) visits_.push_back({layer});
      for (int64_t layer = plan.layers; plan.backward && layer-- > 0;) {
        visits_.push_back({layer, /*backward=*/true});
      }
    }
  }

  std::vector<ShardStep> Run() && {
    if (visits_.empty()) return {};
    for (size_t index = 0; index < visits_.size(); ++index) {
      const Visit& visit = visits_[index];
      Hold(visit.layer, LayerAfter(index));
      PassOnGradient();
      Add(ShardStep::kAwaitGather, visit.layer);
      if (visit.backward) open_ = visit.layer;
      if (visit.backward || (index == 0 && plan_.backward)) {
        Add(ShardStep::kOpenGradient, visit.layer);
      }
      Add(ShardStep::kUse, visit.layer);
    }
    for (const int64_t layer : held_) Add(ShardStep::kRelease, layer);
    PassOnGradient();
    if (plan_.backward) open_ = kOuterLayer;
    while (open_ || reducing_) PassOnGradient();
    return std::move(steps_);
  }

 private:
  void Add(ShardStep::Action action, int64_t layer) { steps_.push_back({action, layer}); }

  // The next one that differs. The outer layer if there is none.
  int64_t LayerAfter(size_t index) const {
    const auto found =
        std::find_if(visits_.begin() + index, visits_.end(), [&](const Visit& later) {
          return later.layer != kOuterLayer && later.layer != visits_[index].layer;
        });
    return found == visits_.end() ? kOuterLayer : found->layer;
  }

  void Hold(int64_t now, int64_t next) {
    std::erase_if(held_, [&](int64_t layer) {
      if (!plan_.reshard || layer == kOuterLayer || layer == now || layer == next) return false;
      Add(ShardStep::kRelease, layer);
      return true;
    });
    for (const int64_t layer : {now, next}) {
      if (held_.insert(layer).second) Add(ShardStep::kStartGather, layer);
    }
  }

  void PassOnGradient() {
    if (reducing_) Add(ShardStep::kAwaitReduce, *reducing_);
    reducing_ = std::exchange(open_, std::nullopt);
    if (reducing_) Add(ShardStep::kStartReduce, *reducing_);
  }

  const PassPlan plan_;
  std::vector<Visit> visits_;
  std::vector<ShardStep> steps_;
  std::set<int64_t> held_;
  std::optional<int64_t> open_;
  std::optional<int64_t> reducing_;
};

}  // namespace

std::vector<ShardStep> ScheduleShards(const PassPlan& plan) { return Scheduler(plan).Run(); }

}  // namespace hone
