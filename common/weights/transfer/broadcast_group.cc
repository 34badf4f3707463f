#include "common/weights/transfer/broadcast_group.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <set>

#include "common/base/status.h"
#include "common/service/log.h"
#include "hone/v1/weight_updates.pb.h"

#ifdef HONE_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#endif

namespace hone {
namespace {

constexpr int kTrainer = 0;
constexpr int64_t kNothing = -1;
// So that a worker's own error, which knows the peer, comes before the orchestrator's deadline.
constexpr double kShareOfTimeout = 0.8;

// Equal for two members that NCCL would refuse.
int64_t GpuIdentity([[maybe_unused]] const BroadcastOptions& options) {
#ifdef HONE_CUDA
  if (options.device.is_cuda() && options.allows_nccl) {
    const cudaUUID_t& uuid = at::cuda::getCurrentDeviceProperties()->uuid;
    const char* host = std::getenv("NCCL_HOSTID");
    const std::string words = std::string(uuid.bytes, sizeof(uuid.bytes)) + (host ? host : "");
    return static_cast<int64_t>(std::hash<std::string>()(words) >> 1);
  }
#endif
  return kNothing;
}

}  // namespace

BroadcastOptions BroadcastOptions::For(const v1::RunSpec& spec, at::Device device,
                                       int32_t tenants) {
  return {device, tenants <= 1,
          absl::Seconds(kShareOfTimeout * spec.weight_broadcast().timeout_seconds())};
}

absl::StatusOr<std::unique_ptr<BroadcastGroup>> BroadcastGroup::Join(
    const MeetingPoint& where, const v1::WeightGroup& group, const BroadcastOptions& options,
    const std::stop_token& stop) {
  Membership membership = {.group = absl::StrCat("weights/", group.id()),
                           .rank = group.member(),
                           .size = group.size(),
                           .timeout = options.timeout};
  membership.name_of = [names = group.names()](int member) {
    if (member == kTrainer) return std::string("the trainer");
    return member <= names.size() ? names[member - 1] : absl::StrCat("server ", member);
  };
  std::unique_ptr<BroadcastGroup> joined(new BroadcastGroup(options.device));
  HONE_ASSIGN_OR_RETURN(joined->gloo_, JoinGroup(where, membership, stop));
  joined->stops_gloo_.emplace(stop, [gloo = joined->gloo_.get()] { gloo->Abort(); });

  const int64_t own = GpuIdentity(options);
  const std::vector<int64_t> others = joined->Collect(own);
  std::set<int64_t> gpus(others.begin(), others.end());
  gpus.insert(own);
  const bool over_nccl =
      joined->Announce(std::ssize(gpus) == group.size() && !gpus.contains(kNothing));
  if (options.device.is_cuda() && group.member() == kTrainer) {
    LogInfo("weights go to ", group.size() - 1, " of the rollout servers over ",
            over_nccl ? "NCCL" : "Gloo, since not every member has a GPU to itself");
  }
  if (!over_nccl) return joined;
  membership.group += "/nccl";
  membership.device = options.device;
  HONE_ASSIGN_OR_RETURN(joined->nccl_, JoinGroup(where, membership, stop));
  joined->stops_nccl_.emplace(stop, [nccl = joined->nccl_.get()] {
    Caught([nccl] {
      nccl->Abort();
      return absl::OkStatus();
    }).IgnoreError();
  });
  return joined;
}

std::vector<int64_t> BroadcastGroup::Collect(int64_t own) {
  const bool collects = gloo_->rank() == kTrainer;
  std::vector<int64_t> numbers(collects ? gloo_->size() - 1 : 0);
  std::vector<int64_t> from(gloo_->size(), collects ? 1 : 0);
  std::vector<int64_t> to(gloo_->size(), 0);
  from[kTrainer] = 0;
  to[kTrainer] = collects ? 0 : 1;
  const Tensor all = at::empty({std::ssize(numbers)}, at::kLong);
  gloo_->AllToAll(all, from, at::full({to[kTrainer]}, own, at::kLong), to).Await();
  std::copy_n(all.const_data_ptr<int64_t>(), numbers.size(), numbers.begin());
  return numbers;
}

int64_t BroadcastGroup::Announce(int64_t number) {
  const Tensor word = at::full({1}, number, at::kLong);
  gloo_->Broadcast(word, kTrainer).Await();
  return word.item<int64_t>();
}

std::string BroadcastGroup::Announce(std::string text) {
  const Tensor bytes = at::empty({Announce(std::ssize(text))}, at::kByte);
  char* const letters = static_cast<char*>(bytes.data_ptr());
  std::ranges::copy(text, letters);
  gloo_->Broadcast(bytes, kTrainer).Await();
  return {letters, bytes.nbytes()};
}

// Two buckets are under way at a time, so that one's copy to or from a GPU overlaps the other.
void BroadcastGroup::Carry(const WeightUpdate& update) {
  struct Bucket {
    Tensor host, wire;
    Pending pending;
  };
  Communicator& group = nccl_ ? *nccl_ : *gloo_;
  const bool sends = group.rank() == kTrainer;
  std::deque<Bucket> under_way;
  const auto finish_oldest = [&] {
    Bucket& bucket = under_way.front();
    bucket.pending.Await();
    if (nccl_ && !sends) bucket.host.copy_(bucket.wire);
    under_way.pop_front();
  };
  for (const Tensor& buffer : update.Buffers()) {
    for (const Tensor& host : buffer.split(kBucketBytes)) {
      const Tensor wire = !nccl_  ? host
                          : sends ? host.to(device_)
                                  : at::empty({host.numel()}, at::device(device_).dtype(at::kByte));
      under_way.push_back({host, wire, group.Broadcast(wire, kTrainer)});
      if (under_way.size() > 1) finish_oldest();
    }
  }
  if (!under_way.empty()) finish_oldest();
}

int64_t BroadcastGroup::Send(const LatestWeights& latest) {
  const int64_t oldest = std::ranges::min(Collect(kNothing));
  const auto first = std::ranges::find(latest.deltas, oldest, &WeightDelta::base_step);
  WeightUpdate update = {.version = latest.image.version,
                         .hash = latest.image.hash,
                         .deltas = {first, latest.deltas.end()}};
  if (update.deltas.empty() && oldest != update.version.step()) update.snapshot = latest.image;
  Announce(update.Manifest().SerializeAsString());
  Carry(update);
  return update.bytes();
}

absl::StatusOr<int64_t> BroadcastGroup::Receive(WeightImage& held) {
  Collect(held.empty() ? kNothing : held.version.step());
  v1::WeightManifest manifest;
  if (!manifest.ParseFromString(Announce(std::string()))) {
    return absl::DataLossError("the trainer's manifest is damaged");
  }
  if (manifest.tensors_size() > 0) held = {};  // before its successor takes memory
  HONE_ASSIGN_OR_RETURN(
      const WeightUpdate update,
      WeightUpdate::For(manifest, device_, held.empty() ? 0 : held.layout->bytes));
  Carry(update);
  HONE_RETURN_IF_ERROR(update.ApplyTo(held));
  return update.bytes();
}

GroupSeat::GroupSeat(const MeetingPoint& where, const v1::WeightGroup& group,
                     const BroadcastOptions& options)
    : group_(std::make_shared<absl::StatusOr<std::unique_ptr<BroadcastGroup>>>()),
      thread_(options.device) {
  thread_.Post([joined = group_, where, group, options](const std::stop_token& stop) {
    const absl::Status status = Caught([&] {
      *joined = BroadcastGroup::Join(where, group, options, stop);
      return joined->status();
    });
    if (!status.ok()) *joined = status;
  });
}

// Leaving a group may take time too.
GroupSeat::~GroupSeat() {
  thread_.Post([group = std::move(group_)](const std::stop_token&) {});
}

void GroupSeat::Post(Job job) {
  thread_.Post([group = group_, job = std::move(job)](const std::stop_token&) { job(*group); });
}

}  // namespace hone
