// The rules for several trainer ranks, and for how their weights reach rollout servers.
#include "common/spec/rank_layout.h"
#include "common/spec/resolve.h"
#include "common/spec/rules.h"

namespace hone {
namespace {

constexpr int kMostLocalRanks = 64;
constexpr double kLongestTimeoutSeconds = 24 * 3600;

void CheckTimeout(std::string_view key, double seconds, Rules& rules) {
  rules.Require(seconds > 0 && seconds <= kLongestTimeoutSeconds, key,
                " must be above 0, and at most a day");
}

void CheckCompression(const v1::ParallelSpec& layout, Rules& rules) {
  constexpr std::string_view kPrefix = "parallel.compression.";
  const v1::CompressionSpec& compression = layout.compression();
  rules.Require(compression.ratio() > 0 && compression.ratio() <= 1, kPrefix,
                "ratio must be above 0, and at most 1");
  if (!Compresses(layout)) {
    return rules.Unused(compression, kPrefix, {"ratio", "error_feedback"},
                        "parallel.compression.type none");
  }
  if (compression.type() == v1::COMPRESSION_TYPE_FP16) {
    rules.Unused(compression, kPrefix, {"ratio"}, "parallel.compression.type fp16");
  }
  rules.Require(!layout.has_dp_replicate() || layout.dp_replicate() != 1 || layout.trainers() > 1,
                "parallel.compression acts between replicas, and does not work with ",
                "parallel.dp_replicate 1; remove one");
}

void CheckRanks(const v1::RunSpec& spec, Rules& rules) {
  const v1::ParallelSpec& layout = spec.parallel();
  rules.Between("parallel.trainers", layout.trainers(), 1, kMostLocalRanks);
  rules.Between("parallel.cp", layout.cp(), 1, kMostRanks);
  if (layout.has_dp_replicate()) {
    rules.Between("parallel.dp_replicate", layout.dp_replicate(), 1, kMostRanks);
  }
  if (layout.has_ep()) rules.Between("parallel.ep", layout.ep(), 1, kMostRanks);
  if (layout.cp() == 1) rules.Unused(layout, "parallel.", {"cp_style"}, "parallel.cp 1");
  CheckTimeout("parallel.timeout_seconds", layout.timeout_seconds(), rules);
  CheckCompression(layout, rules);
  rules.Require(!layout.fsdp_cpu_offload() || !spec.optim().cpu_offload(),
                "parallel.fsdp_cpu_offload does not work with optim.cpu_offload: it keeps the ",
                "optimizer's state in host memory already; keep one");
  // With one, another launcher may start more.
  if (layout.trainers() > 1) {
    const absl::Status fits = CheckLayout(layout, layout.trainers(), "parallel.trainers");
    rules.Require(fits.ok(), fits.message());
    if (Compresses(layout) && Replicas(layout, layout.trainers()) == layout.trainers()) {
      rules.Unused(spec.model(), "model.", {"reduce_dtype"},
                   "parallel.compression between all ranks");
    }
  }
}

void CheckBroadcast(const v1::WeightBroadcastSpec& broadcast, Rules& rules) {
  constexpr std::string_view kPrefix = "weight_broadcast.";
  CheckTimeout("weight_broadcast.timeout_seconds", broadcast.timeout_seconds(), rules);
  if (broadcast.type() == v1::WEIGHT_BROADCAST_TYPE_NCCL) {
    rules.Unused(broadcast, kPrefix, {"save_sharded"}, "weight_broadcast.type nccl");
  } else {
    rules.Unused(broadcast, kPrefix, {"host", "port"}, "a weight_broadcast.type other than nccl");
  }
  rules.Between("weight_broadcast.port", broadcast.port(), 0, 65535);
  const std::string& host = broadcast.host();
  constexpr std::string_view kHostCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:";
  rules.Require(host.size() <= 253 && host.find_first_not_of(kHostCharacters) == host.npos &&
                    (host.find(':') != host.rfind(':') || host.find(':') == host.npos),
                "weight_broadcast.host must be a name or an IP address, with no port or brackets");
}

}  // namespace

std::string_view WhatNeedsSplit(const v1::RunSpec& spec) {
  if (!Samples(spec)) return "";
  const v1::WeightBroadcastSpec& broadcast = spec.weight_broadcast();
  if (spec.parallel().trainers() > 1) return "parallel.trainers above 1";
  if (spec.parallel().fsdp_cpu_offload()) return "parallel.fsdp_cpu_offload";
  const bool in_memory = broadcast.type() == v1::WEIGHT_BROADCAST_TYPE_AUTO;
  return in_memory && broadcast.quantize_in_weight_transfer()
             ? "weight_broadcast.quantize_in_weight_transfer"
             : "";
}

void CheckParallel(const v1::RunSpec& spec, Rules& rules) {
  CheckRanks(spec, rules);
  CheckBroadcast(spec.weight_broadcast(), rules);
  rules.Require(!spec.weight_broadcast().quantize_in_weight_transfer() || !spec.model().has_lora(),
                "weight_broadcast.quantize_in_weight_transfer does not work with model.lora, ",
                "whose updates FP8 would round away");
  const std::string_view setting = WhatNeedsSplit(spec);
  rules.Require(setting.empty() || spec.placement() == v1::PLACEMENT_SPLIT, setting,
                " does not work with placement colocated; use split");
}

}  // namespace hone
