#include "services/trainer/micro_batcher.h"

#include <c10/util/Exception.h>

#include <new>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/service/run_guard.h"

namespace hone {
namespace {

// LibTorch's allocator for a CPU throws a plain error.
bool IsOutOfMemory(const std::exception& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         absl::StrContains(Describe(error), "DefaultCPUAllocator: can't allocate memory");
}

int64_t LargestOf(std::span<const MicroBatch> batch) {
  int64_t largest = 0;
  for (const MicroBatch& micro : batch) largest = std::max(largest, std::ssize(micro.tokens));
  return largest;
}

bool IsCutAlike(std::span<const MicroBatch> first, std::span<const MicroBatch> second) {
  return std::ranges::equal(first, second, {}, &MicroBatch::row_keys, &MicroBatch::row_keys);
}

}  // namespace

absl::StatusOr<std::vector<MicroBatch>> MicroBatcher::Pack(const v1::TokenForest& forest) const {
  // The export shows the samples that give no gradient too.
  return PackBatch(forest, tokens_, vocab_, spec_.packing(),
                   spec_.token_export() ? std::vector<bool>(forest.segments_size())
                                        : IdleSegments(forest, spec_));
}

absl::Status MicroBatcher::Run(const v1::TokenForest& forest, Work work) {
  HONE_ASSIGN_OR_RETURN(std::vector<MicroBatch> batch, Pack(forest));
  while (true) {
    std::string why;
    try {
      return work(batch);
    } catch (const std::exception& error) {
      if (!IsOutOfMemory(error)) throw;
      why = Describe(error);
    }
    const std::vector<MicroBatch> failed = batch;
    Cap(LargestOf(failed));
    while (IsCutAlike(batch, failed)) {
      if (tokens_ <= 1) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the trainer ran out of memory with one sequence in each micro-batch, of up to ",
            LargestOf(failed), " tokens. Lower model.seq_len or ",
            "model.fused_lm_head_token_chunk_size, or set model.ac.mode=full. (", why, ")"));
      }
      tokens_ /= 2;
      HONE_ASSIGN_OR_RETURN(batch, Pack(forest));
    }
    on_retry_(tokens_);
  }
}

}  // namespace hone
