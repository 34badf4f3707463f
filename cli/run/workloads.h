// The model shapes and workloads that `hone bench` times.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct ModelShape {
  std::string_view name;
  std::string_view model_type;
  std::string_view architecture;
  int64_t layers, hidden, heads, kv_heads, head_dim, mlp, vocab;
  // If set, three layers in four are Gated DeltaNet, with 16 key heads, and all heads of 128.
  int64_t value_heads = 0;
};

// One GRPO step.
struct Workload {
  std::string_view name;
  int64_t prompts, group, prompt_len, completion_len;
  int64_t shortest = 0;  // if set, lengths are spread from this up, evenly on a log scale
};

// The error lists the names that there are.
absl::StatusOr<ModelShape> FindShape(std::string_view name);
absl::StatusOr<Workload> FindWorkload(std::string_view name);

// Writes a model folder with no weights and random prompts under `folder`, and returns the spec,
// unresolved, that runs the workload on them.
absl::StatusOr<v1::RunSpec> WriteBenchInputs(const ModelShape& shape, const Workload& workload,
                                             const std::filesystem::path& folder);

// What the step needs: each prompt once, causal attention at half, and no recomputation.
double StepFlops(const ModelShape& shape, const Workload& workload, bool frozen_base);

}  // namespace hone
