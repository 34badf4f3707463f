// CpuKernels' products of experts.
#include <atomic>

#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/reference/looped_matrix.h"

namespace hone {
namespace {

// An expert's product is too small to share out, so each thread takes whole ones.
class SharedOutMatrix : public LoopedMatrix {
 public:
  using LoopedMatrix::LoopedMatrix;

 private:
  void RunAll(std::span<const RowGroups::Span> spans, Product product) const override {
    const int threads = at::get_num_threads();
    if (std::ssize(spans) < 4 * threads) return LoopedMatrix::RunAll(spans, product);
    std::atomic<size_t> next = 0;
    const bool inference = c10::InferenceMode::is_enabled();
    at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
      const c10::InferenceMode like_the_caller(inference);
      for (size_t i = next++; i < spans.size(); i = next++) product(spans[i]);
    });
  }
};

}  // namespace

std::unique_ptr<GroupedMatrix> CpuKernels::GroupMatrices(Tensor weights, GroupedUse use) const {
  if (!use.grouped) return ReferenceKernels::GroupMatrices(std::move(weights), use);
  return std::make_unique<SharedOutMatrix>(*this, weights, use);
}

}  // namespace hone
