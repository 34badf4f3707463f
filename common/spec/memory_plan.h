// How a run's workers share out a device's free memory. Users set no fractions.
#pragma once

#include <cstdint>
#include <optional>

#include "common/base/devices.h"
#include "common/hub/adapter_layout.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct DeviceMemory {
  int64_t free_bytes = 0;  // before anything of the run is loaded
  int64_t value_bytes = 0;
  bool gpu = false;
  int64_t free_host_bytes = 0;  // for `model.ac.offload`
  // If it is not known who is on it: one trainer rank, and all the rollout servers.
  std::optional<DeviceSharers> sharers;
};

// For `model.ac.mode: auto`.
struct ActivationBudget {
  int64_t bytes = 0;
  int64_t layers = 0;
  // For each token: what a micro-batch needs with no recomputation, and what a recomputed layer
  // saves.
  int64_t token_bytes = 0;
  int64_t saving = 0;

  // The fewest with which a micro-batch fits, or else all.
  int64_t RecomputedLayers(int64_t tokens) const;
};

// In bytes.
struct MemoryParts {
  int64_t weights = 0;
  int64_t adapter = 0;
  int64_t optimizer = 0;  // with the gradients
  int64_t activations = 0;
  int64_t cache = 0;  // KV pages and recurrent states
  int64_t workspace = 0;

  int64_t total() const { return weights + adapter + optimizer + activations + cache + workspace; }
};

struct MemoryPlan {
  // For each rollout server.
  int32_t kv_pages = 0;
  int32_t running_sequences = 0;
  int32_t prefill_tokens = 0;
  int32_t state_slots = 0;  // 0 for a model with no recurrent layers

  int64_t micro_batch_tokens = 0;  // over all the ranks that share one
  ActivationBudget activations;    // for each rank
  // What all that comes to, with the weights. It is above the free memory only if the run cannot
  // be made to fit: there is always room for one sequence.
  MemoryParts peak;
};

// For those of the run's workers that are on this device. With several `tenants`, it leaves
// room for that many runs' adapters and optimizers, taken to be like its own, and plans for its own
// part of the KV cache.
MemoryPlan PlanMemory(const ModelConfig& model, const std::optional<AdapterLayout>& lora,
                      const v1::RunSpec& spec, const DeviceMemory& device,
                      const std::optional<ModelConfig>& teacher = {}, int32_t tenants = 1);

}  // namespace hone
