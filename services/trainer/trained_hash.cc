#include "services/trainer/trained_hash.h"

#include <ATen/Parallel.h>

#include "common/artifacts/value_hash.h"
#include "common/base/progress.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

constexpr int64_t kValuesAtOnce = 1 << 22;
constexpr int64_t kValuesPerThread = 1 << 15;

uint64_t HashSlice(const std::string& name, const TensorSlice& slice) {
  uint64_t hash = 0;
  for (int64_t first = 0; first < slice.values.numel(); first += kValuesAtOnce) {
    const at::Tensor piece =
        slice.values.slice(0, first, first + kValuesAtOnce).to(at::kCPU, at::kFloat);
    const float* values = piece.const_data_ptr<float>();
    const auto add = [&](int64_t begin, int64_t end, uint64_t sum) {
      return sum + HashValues(name, slice.begin + first + begin, {values + begin, values + end});
    };
    hash += at::parallel_reduce(0, piece.numel(), kValuesPerThread, uint64_t{0}, add,
                                std::plus<uint64_t>());
    NoteProgress();
  }
  return hash;
}

}  // namespace

uint64_t HashTrained(const NamedSlices& weights, const Mesh& mesh) {
  uint64_t own = 0;
  for (const auto& [name, slice] : weights) {
    if (mesh.replicas->rank() == 0 && (!slice.everywhere || mesh.shards->rank() == 0))
      own += HashSlice(name, slice);
  }
  uint64_t all = 0;
  for (const std::string& part : GatherTexts(*mesh.all, std::to_string(own)))
    all += std::stoull(part);
  return all;
}

}  // namespace hone
