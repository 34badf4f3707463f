// A trainer and the rollout servers that it broadcasts weights to.
//
// They talk over Gloo. The weights go over NCCL if every member has a GPU of its own, and otherwise
// over Gloo too: NCCL refuses two members on one GPU.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "common/collectives/rendezvous.h"
#include "common/weights/transfer/loose_thread.h"
#include "common/weights/transfer/weight_update.h"
#include "hone/v1/workers.pb.h"

namespace hone {

struct BroadcastOptions {
  // Tenants' broadcasts run in no common order, in which NCCL's could wait for each other.
  static BroadcastOptions For(const v1::RunSpec& spec, at::Device device, int32_t tenants);

  at::Device device = at::kCPU;
  bool allows_nccl = true;
  absl::Duration timeout = absl::Minutes(1);  // to meet, and then for each bucket
};

// What a trainer can send.
struct LatestWeights {
  WeightImage image;
  std::vector<WeightDelta> deltas;  // the last few, which lead to it
};

// Its calls may throw PeerLost, and the group is then of no more use.
class BroadcastGroup {
 public:
  // A stop ends every wait, in later calls too.
  static absl::StatusOr<std::unique_ptr<BroadcastGroup>> Join(const MeetingPoint& where,
                                                              const v1::WeightGroup& group,
                                                              const BroadcastOptions& options,
                                                              const std::stop_token& stop);

  bool over_nccl() const { return nccl_ != nullptr; }

  // The trainer's side: deltas if they bring every server up to date, and otherwise a snapshot. It
  // returns the bytes that each is sent.
  int64_t Send(const LatestWeights& latest);
  // A server's side, which returns the same. Deltas change `held` only once they have all come. A
  // snapshot or a wrong hash leaves it empty on failure.
  absl::StatusOr<int64_t> Receive(WeightImage& held);

 private:
  explicit BroadcastGroup(at::Device device) : device_(device) {}

  // The servers' numbers, on the trainer.
  std::vector<int64_t> Collect(int64_t own);
  // The trainer's, on all.
  int64_t Announce(int64_t number);
  std::string Announce(std::string text);
  void Carry(const WeightUpdate& update);

  const at::Device device_;
  std::unique_ptr<Communicator> gloo_;
  std::unique_ptr<Communicator> nccl_;
  std::optional<std::stop_callback<std::function<void()>>> stops_gloo_, stops_nccl_;
};

// A worker's place in a group, with the thread that joins it and works in it.
class GroupSeat {
 public:
  // It must not throw. It is given why, if the group did not form.
  using Job = std::function<void(const absl::StatusOr<std::unique_ptr<BroadcastGroup>>&)>;

  GroupSeat(const MeetingPoint& where, const v1::WeightGroup& group,
            const BroadcastOptions& options);
  // Returns at once, and calls off what is under way.
  ~GroupSeat();

  void Post(Job job);

 private:
  std::shared_ptr<absl::StatusOr<std::unique_ptr<BroadcastGroup>>> group_;
  LooseThread thread_;
};

}  // namespace hone
