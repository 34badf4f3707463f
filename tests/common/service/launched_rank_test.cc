#include "common/service/launched_rank.h"

#include <cstdlib>

#include "absl/strings/str_split.h"
#include "common/base/devices.h"
#include "gmock/gmock.h"

namespace hone {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

absl::StatusOr<LaunchedRank> With(std::string_view variables, bool allows_remote = false) {
  std::vector<std::pair<std::string, std::string>> all;
  for (const std::string_view one : absl::StrSplit(variables, ' ', absl::SkipEmpty()))
    all.push_back(absl::StrSplit(one, '='));
  for (const auto& [name, value] : all) setenv(name.c_str(), value.c_str(), 1);
  auto place = LaunchedRank::FromEnvironment(allows_remote);
  for (const auto& [name, value] : all) unsetenv(name.c_str());
  return place;
}

TEST(LaunchedRank, IsAloneUnlessThereAreSeveral) {
  for (const char* variables : {"", "MASTER_ADDR=head MASTER_PORT=1", "WORLD_SIZE=1",
                                "RANK=0 WORLD_SIZE=1 MASTER_PORT=x"}) {
    EXPECT_EQ(With(variables).value().ranks, 1) << variables;
  }
}

TEST(LaunchedRank, NamesTheVariableAtFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"RANK=0", "WORLD_SIZE is not set"},
      {"WORLD_SIZE=2", "RANK is not set"},
      {"WORLD_SIZE= RANK=0", "WORLD_SIZE must be a number"},
      {"WORLD_SIZE=2 RANK=2", "RANK must be a number from 0 to 1"},
      {"WORLD_SIZE=2 RANK=1 LOCAL_RANK=-1", "LOCAL_RANK must be"},
      {"WORLD_SIZE=2 RANK=1", "MASTER_ADDR is not set"},
      {"WORLD_SIZE=2 RANK=1 MASTER_ADDR=localhost", "MASTER_PORT is not set"},
      {"WORLD_SIZE=2 RANK=1 MASTER_ADDR=localhost MASTER_PORT=65536", "MASTER_PORT must be"},
      {"WORLD_SIZE=2 RANK=1 MASTER_ADDR=localhost:1 MASTER_PORT=1", "with no port"},
      {"WORLD_SIZE=2 RANK=1 MASTER_ADDR=head MASTER_PORT=1", "MASTER_ADDR: head:1 is not a loop"}};
  for (const auto& [variables, words] : cases) {
    const absl::Status status = With(variables).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << variables;
    EXPECT_THAT(status.message(), HasSubstr(words));
  }
}

TEST(LaunchedRank, RanksOfOneMachineMeetOnLoopback) {
  const std::string job = "WORLD_SIZE=4 RANK=3 MASTER_ADDR=head MASTER_PORT=7 LOCAL_WORLD_SIZE=";
  EXPECT_EQ(With(job + "4").value().master.ToString(), "127.0.0.1:7");
  EXPECT_EQ(With(job + "2", /*allows_remote=*/true).value().master.ToString(), "head:7");
}

TEST(LaunchedRank, KeepsOneGpuThroughRestarts) {
  EXPECT_THAT(VisibleGpus("3, GPU-8932f937,-1,2"), ElementsAre("3", "GPU-8932f937"));
  EXPECT_THAT(VisibleGpus(""), IsEmpty());
  setenv(kVisibleGpusVariable, "4,6,7", 1);
  const LaunchedRank place = {.rank = 5, .ranks = 8, .local_rank = 1};
  for (int life = 0; life < 2; ++life) {
    place.KeepOwnGpu();
    EXPECT_STREQ(std::getenv(kVisibleGpusVariable), "6");
  }
  unsetenv(kVisibleGpusVariable);
}

}  // namespace
}  // namespace hone
