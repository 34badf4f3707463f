#include "cli/run/local_device.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/run/local_workers.h"
#include "common/base/machine.h"

namespace hone {
namespace {

// A driver that is stuck must not hold up the run.
constexpr char kQuery[] =
    "timeout 10 nvidia-smi --query-gpu=index,uuid,name,memory.total,memory.free "
    "--format=csv,noheader,nounits 2>/dev/null";

std::vector<DeviceSharers> SharersOf(const v1::RunSpec& spec,
                                     const std::vector<std::string>& gpus) {
  std::vector<DeviceSharers> all;
  for (const LocalWorker& worker : PlanLocalWorkers(spec, /*trains=*/true, UsableCores(), gpus)) {
    if (std::ranges::count(all, worker.sharers) == 0) all.push_back(worker.sharers);
  }
  return all;
}

// The one with the least free. A MIG slice is not listed, and so stays unknown.
void ReadFullestGpu(std::span<const std::string> gpus, TargetDevice& device) {
  const std::unique_ptr<FILE, int (*)(FILE*)> answer(popen(kQuery, "re"), pclose);
  for (std::array<char, 512> line;
       answer && std::fgets(line.data(), line.size(), answer.get()) != nullptr;) {
    const std::vector<std::string_view> cells = absl::StrSplit(line.data(), ", ");
    int64_t total_mib = 0;
    int64_t free_mib = 0;
    if (cells.size() != 5 || !absl::SimpleAtoi(cells[3], &total_mib) ||
        !absl::SimpleAtoi(cells[4], &free_mib))
      continue;
    const auto is_it = [&](const std::string& gpu) {
      return gpu == cells[0] || cells[1].starts_with(gpu);
    };
    if (std::ranges::none_of(gpus, is_it) ||
        (device.total_bytes > 0 && device.free_bytes < free_mib << 20))
      continue;
    device.name = cells[2];
    device.total_bytes = total_mib << 20;
    device.free_bytes = free_mib << 20;
  }
}

}  // namespace

TargetDevice LocalDevice(const v1::RunSpec& spec) {
  std::vector<std::string> gpus = LocalGpus(spec);
  TargetDevice device = {.sharers = SharersOf(spec, gpus)};
  if (gpus.empty() && spec.device() != v1::DEVICE_CUDA) {
    const HostMemoryBytes memory = ReadHostMemory();
    return {"this machine", /*gpu=*/false, memory.total, memory.available, device.sharers};
  }
  device.name = "the GPU";
  device.gpu = true;
  gpus.resize(
      std::min(gpus.size(), PlanLocalWorkers(spec, /*trains=*/true, /*cores=*/1, gpus).size()));
  ReadFullestGpu(gpus, device);
  return device;
}

TargetDevice NamedDevice(const v1::RunSpec& spec, const Card& card) {
  const int ranks = spec.parallel().trainers();
  const std::vector<std::string> gpus(ranks == 1 ? 1 : ranks + spec.rollout().replicas());
  const auto bytes = static_cast<int64_t>(card.gib * kBytesPerGib);
  return {std::string(card.name), /*gpu=*/true, bytes, bytes, SharersOf(spec, gpus)};
}

}  // namespace hone
