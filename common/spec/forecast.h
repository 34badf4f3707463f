// What a run will need of a device, from the arithmetic that its workers size themselves with.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/spec/memory_plan.h"

namespace hone {

// A spec, and what its model's config makes of it.
struct RunShape {
  v1::RunSpec spec;
  ModelConfig model;
  std::optional<AdapterLayout> lora;
  std::optional<ModelConfig> teacher;

  // If no sequence were longer than that.
  RunShape CutTo(int64_t tokens) const;
};

struct TargetDevice {
  std::string name;
  bool gpu = false;
  int64_t total_bytes = 0;  // 0 if it is not known
  int64_t free_bytes = 0;
  // Who is on each device of this kind. The fullest one counts.
  std::vector<DeviceSharers> sharers;
};

enum class Verdict { kFits, kTight, kTooBig, kUnknown };
std::string_view VerdictWord(Verdict verdict);

int64_t ValueBytes(const v1::RunSpec& spec, bool gpu);

// The peak when the workers find that much free, with a sequence of `model.seq_len`. With nothing
// free it is the least in which the run works.
MemoryParts ForecastPeak(const RunShape& run, const TargetDevice& device, int64_t free_bytes);
inline int64_t LeastBytes(const RunShape& run, const TargetDevice& device) {
  return ForecastPeak(run, device, 0).total();
}

// The free memory past which the run gets no faster.
int64_t AmpleBytes(const RunShape& run, const TargetDevice& device);

Verdict VerdictOn(int64_t least_bytes, const TargetDevice& device);

// What the start of a run makes of the verdict: a refusal, a warning or "". Sequences may never
// reach `model.seq_len`, so it refuses only if one of `known_tokens` is too much.
absl::StatusOr<std::string> CheckMemory(const RunShape& run, const TargetDevice& device,
                                        int64_t known_tokens);

// As in "1.5 GiB".
std::string GibText(int64_t bytes);

}  // namespace hone
