#include "common/base/machine.h"

#include <gtest/gtest.h>

#include "common/base/cards.h"
#include "common/base/files.h"
#include "common/base/temporary_folder.h"

namespace hone {
namespace {

HostMemoryBytes MemoryWith(std::initializer_list<std::pair<const char*, const char*>> files) {
  const auto root = TemporaryFolder::Create("machine").value();
  const auto write = [&](const std::filesystem::path& file, const char* text) {
    EXPECT_TRUE(MakeFolders((root->path() / file).parent_path()).ok());
    EXPECT_TRUE(WriteFileAtomically(root->path() / file, text).ok());
  };
  write("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 80 kB\n");
  for (const auto& [file, text] : files) write(file, text);
  return ReadHostMemory(root->path());
}

TEST(MachineTest, TheTightestGroupAboveTheProcessCountsLessItsFileCache) {
  const HostMemoryBytes memory = MemoryWith(
      {{"proc/self/cgroup", "0::/pod/box\n"},
       {"sys/fs/cgroup/pod/box/memory.max", "max\n"},
       {"sys/fs/cgroup/pod/memory.max", "9000\n"},
       {"sys/fs/cgroup/pod/memory.current", "5000\n"},
       {"sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file 700\nactive_file 300\n"}});
  EXPECT_EQ(memory.total, 9000);
  EXPECT_EQ(memory.available, 5000);
}

TEST(MachineTest, AContainerSeesItsOldStyleGroupAtTheTop) {
  const HostMemoryBytes memory =
      MemoryWith({{"proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1\n0::/\n"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"},
                  {"sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n"},
                  {"sys/fs/cgroup/memory/memory.stat", "active_file 9\ntotal_active_file 2000\n"}});
  EXPECT_EQ(memory.available, 6000);
}

TEST(MachineTest, WithNoLimitItIsTheWholeMachine) {
  const HostMemoryBytes memory =
      MemoryWith({{"proc/self/cgroup", "4:memory:/\n"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}});
  EXPECT_EQ(memory.total, 100 << 10);
  EXPECT_EQ(memory.available, 80 << 10);
}

TEST(CardsTest, ADriversNameFindsTheClosestCard) {
  EXPECT_EQ(CardOfDevice("NVIDIA H100 80GB HBM3")->name, "H100");
  EXPECT_EQ(CardOfDevice("NVIDIA H100 PCIe")->name, "H100 PCIe");
  EXPECT_EQ(CardOfDevice("NVIDIA A100-SXM4-40GB")->name, "A100 40GB");
  EXPECT_EQ(CardOfDevice("NVIDIA RTX PRO 6000 Blackwell Server Edition")->name, "RTX Pro 6000");
  EXPECT_EQ(CardOfDevice("NVIDIA RTX A1000"), nullptr);
}

}  // namespace
}  // namespace hone
