// The groups of trainer ranks that a run's layout needs.
//
// Consecutive ranks form one replica, and shard its weights between them. Independently of that,
// `cp` consecutive ranks share each micro-batch. A replica's ranks may also form runs, each of
// which keeps to its own part of the experts. A gradient is the sum over all ranks.
#pragma once

#include <memory>
#include <string>

#include "common/collectives/rendezvous.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// This process among the trainer's.
struct RankPlace {
  int rank = 0;
  int ranks = 1;
  MeetingPoint meeting_point;
  std::string name;  // of this loading of the run, which no other at the meeting point has had
};

// None is null: a group of one only copies. With one rank, nothing is dialled.
struct Mesh {
  static Mesh Alone(at::Device device);
  // InvalidArgument if the layout does not divide the ranks.
  static absl::StatusOr<Mesh> Form(const RankPlace& place, const v1::ParallelSpec& layout,
                                   at::Device device, int expert_parts = 1);

  // Ranks with the same number train the same micro-batches.
  int data_rank() const { return all->rank() / context->size(); }
  int data_ranks() const { return all->size() / context->size(); }
  bool leads() const { return all->rank() == 0; }
  int64_t bytes_sent() const;
  // See Communicator::Check.
  void Check() const;

  std::shared_ptr<Communicator> all;       // on the CPU, for batches, counts and agreement
  std::shared_ptr<Communicator> shards;    // this replica's ranks
  std::shared_ptr<Communicator> replicas;  // the ranks that hold the same shard
  std::shared_ptr<Communicator> context;   // those that share this one's micro-batches
  // Both are groups of one unless the experts are shared out.
  std::shared_ptr<Communicator> experts;  // one rank of each part, between which tokens travel
  std::shared_ptr<Communicator> holders;  // the ranks that shard this one's part
};

}  // namespace hone
