// Runs a test's members as threads, with real sockets between them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <thread>
#include <vector>

#include "common/collectives/rendezvous.h"

namespace hone {

// Calls work(meeting point, rank) for each rank at once. An exception fails the test.
inline void OnRanks(int ranks, const std::function<void(const MeetingPoint&, int rank)>& work) {
  const auto host = RendezvousHost::Start({"127.0.0.1", 0}).value();
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        work(host->where(), rank);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

// The same, in one group on the CPU. None leaves before all are done.
inline void InGroup(int size, const std::function<void(Communicator&)>& work) {
  OnRanks(size, [&](const MeetingPoint& where, int rank) {
    const auto group =
        JoinGroup(where, {.group = "test", .rank = rank, .size = size, .timeout = absl::Minutes(1)})
            .value();
    work(*group);
    group->AllReduce(at::zeros({1}), Reduction::kSum).Await();
  });
}

}  // namespace hone
