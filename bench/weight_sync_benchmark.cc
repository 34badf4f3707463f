// One member of bench/weight_sync.py. Arguments: DEVICE MIB MEMBERS MEMBER PORT. Member 0 prints
// its port, and then rates in bytes of snapshot a second.
#include <iostream>

#include "common/base/json.h"
#include "common/base/stopwatch.h"
#include "common/kernels/device_queue.h"
#include "common/weights/transfer/broadcast_group.h"
#include "common/weights/transfer/weight_hash.h"

namespace hone {
namespace {

constexpr int kRounds = 4;

double Fastest(absl::FunctionRef<void()> work) {
  double least = HUGE_VAL;
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch watch;
    work();
    least = std::min(least, watch.seconds());
  }
  return least;
}

// bf16 weights of a usual size, before and after a step that moves each master by lr 1e-6.
LatestWeights MeasureTrainer(at::Device device, int64_t mib, Json& rates) {
  const auto layout = WeightLayout::Of({{"w", at::kBFloat16, {mib << 19}}});
  const Tensor masters = at::randn({mib << 19}, at::device(device)).mul_(0.02);
  WeightImage before = WeightImage::Allocate(layout, device);
  before.parts[0].copy_(masters.to(at::kBFloat16).view(at::kByte));
  masters.add_(at::randn_like(masters).sign_(), 1e-6);
  const Tensor after = masters.to(at::kBFloat16).view(at::kByte);
  QueuedWork(device).Await();

  LatestWeights latest = {WeightImage::Allocate(layout, device)};
  WeightImage& image = latest.image;
  image.version.set_step(1);
  const auto rate = [&](absl::FunctionRef<void()> work) { return layout->bytes / Fastest(work); };
  rates["copy_to_host"] = rate([&] { image.parts[0].copy_(after); });
  rates["hash"] = rate([&] { image.hash = HashPart(layout->parts[0], after); });
  rates["hash_on_host"] = rate([&] { HashImage(image); });
  rates["code"] = rate([&] {
    DeltaCoder coder(0, layout->bytes);
    coder.Add(before.parts[0], after);
    latest.deltas = {std::move(coder).Finish().value()};
  });
  // With no hash to meet, it may be applied again and again.
  const WeightUpdate update = {.deltas = latest.deltas};
  rates["apply_and_hash"] = rate([&] { TORCH_CHECK(update.ApplyTo(before).ok()); });
  rates["delta_share"] = 1.0 * update.bytes() / layout->bytes;
  return latest;
}

void Run(at::Device device, int64_t mib, int members, int member, int port) {
  v1::WeightGroup named;
  named.set_size(members);
  named.set_member(member);
  if (member > 0) {
    const auto group = BroadcastGroup::Join({"127.0.0.1", port}, named, {device}, {}).value();
    for (int round = 0; round <= kRounds; ++round) {
      WeightImage held;
      group->Receive(held).value();
    }
    return;
  }
  Json rates;
  const LatestWeights latest = MeasureTrainer(device, mib, rates);
  const auto host = RendezvousHost::Start({"127.0.0.1", 0}).value();
  std::cout << host->where().port << std::endl;
  const auto group = BroadcastGroup::Join(host->where(), named, {device}, {}).value();
  // A send begins by waiting for the servers, so each but the first holds their hashing too.
  group->Send(latest);
  rates["broadcast"] = latest.image.layout->bytes / Fastest([&] { group->Send(latest); });
  rates["over"] = group->over_nccl() ? "NCCL" : "Gloo";
  std::cout << DumpJson(rates) << std::endl;
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  hone::PrepareProcessForTensors();
  hone::Run(at::Device(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]),
            std::stoi(argv[5]));
}
