#include "cli/run/local_workers.h"

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"

namespace hone {
namespace {

using ::testing::ElementsAre;

v1::RunSpec Split(int ranks, int servers) {
  v1::RunSpec spec;
  spec.set_placement(v1::PLACEMENT_SPLIT);
  spec.mutable_parallel()->set_trainers(ranks);
  spec.mutable_rollout()->set_replicas(servers);
  return spec;
}

// Each worker's name, GPU, host for NCCL, and the ranks and servers on that GPU.
std::vector<std::string> Seats(const v1::RunSpec& spec, const std::vector<std::string>& gpus) {
  std::vector<std::string> seats;
  for (const LocalWorker& worker : PlanLocalWorkers(spec, /*trains=*/true, /*cores=*/8, gpus)) {
    seats.push_back(absl::StrCat(worker.name, " ", worker.variables.at("CUDA_VISIBLE_DEVICES"), " ",
                                 worker.defaults.at("NCCL_HOSTID"), " ",
                                 worker.variables.at("HONE_DEVICE_SHARERS")));
  }
  return seats;
}

TEST(LocalWorkers, ServersTakeTheGpusThatRanksLeave) {
  EXPECT_THAT(
      Seats(Split(2, 3), {"4", "5", "6", "7"}),
      ElementsAre("trainer-0 4 hone-0 1 0", "trainer-1 5 hone-0 1 0", "rollout-1 6 hone-0 0 2",
                  "rollout-2 7 hone-0 0 1", "rollout-3 6 hone-1 0 2"));
}

TEST(LocalWorkers, ThoseOnOneGpuAreOnDifferentHostsToNccl) {
  EXPECT_THAT(
      Seats(Split(2, 1), {"0"}),
      ElementsAre("trainer-0 0 hone-0 2 1", "trainer-1 0 hone-1 2 1", "rollout 0 hone-2 2 1"));
}

TEST(LocalWorkers, ThoseThatComputeTogetherShareTheCoresOut) {
  const auto threads = [](int staleness) {
    v1::RunSpec spec = Split(4, 2);
    spec.mutable_rollout()->set_max_staleness(staleness);
    std::vector<int> each;
    for (const LocalWorker& worker : PlanLocalWorkers(spec, /*trains=*/true, /*cores=*/16, {}))
      each.push_back(worker.threads);
    return each;
  };
  EXPECT_THAT(threads(0), ElementsAre(4, 4, 4, 4, 8, 8));
  EXPECT_THAT(threads(1), ElementsAre(2, 2, 2, 2, 4, 4));
}

}  // namespace
}  // namespace hone
