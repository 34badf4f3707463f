// A model that no trainer shares: loading it, and sizing its engine.
#pragma once

#include <filesystem>
#include <optional>

#include "common/model/adapted_model.h"
#include "hone/v1/spec.pb.h"
#include "services/rollout/scheduler.h"

namespace hone {

// `base` gives the tensors of `frozen`.
absl::StatusOr<AdaptedModel> WithAdapterFolder(std::shared_ptr<const Decoder> frozen,
                                               const TensorSource& base,
                                               const std::filesystem::path& adapter);

absl::StatusOr<AdaptedModel> LoadModelFolder(const Backend& backend,
                                             const std::filesystem::path& model, bool nf4,
                                             const std::optional<std::filesystem::path>& adapter);

// Shares out the memory that is free once `decoder` is loaded. It reads the spec's `seq_len`,
// `kv_cache_dtype` and `replicas`.
SchedulerLimits PlanServing(const Decoder& decoder, const v1::RunSpec& spec);

// A CPU does a step as it is queued, so planning ahead would only waste rows.
inline int32_t StepsInFlight(const Backend& backend) { return backend.device.is_cpu() ? 1 : 2; }

}  // namespace hone
