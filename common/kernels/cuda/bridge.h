// From tensors to the plain arguments of device/, and onto the current stream.
#pragma once

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "common/kernels/cuda/device/arguments.h"
#include "common/kernels/kernels.h"

namespace hone::gpu {

template <typename T = Bf16>
T* Data(const Tensor& x) {
  return x.defined() ? static_cast<T*>(x.data_ptr()) : nullptr;
}

template <typename T = const Bf16>
Rows<T> RowsOf(const Tensor& x) {
  return {Data<T>(x), x.defined() ? static_cast<int>(x.stride(0)) : 0};
}

inline int Size(const Tensor& x, int64_t dim = 0) { return static_cast<int>(x.size(dim)); }

inline KvCache CacheOf(const KvPages& cache) {
  return {Data<void>(cache.keys), Data<void>(cache.values), Data<float>(cache.scales)};
}

inline Heads HeadsOf(int64_t heads, int64_t kv_heads, int64_t dim) {
  return {static_cast<int>(heads), static_cast<int>(kv_heads), static_cast<int>(dim),
          static_cast<int>(heads / kv_heads)};
}

inline bool HasKernelsForHeadDim(int64_t dim) { return dim == 64 || dim == 128 || dim == 256; }

inline int Multiprocessors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }

template <typename Arguments>
void Enqueue(const Arguments& arguments) {
  C10_CUDA_CHECK(Run(arguments, c10::cuda::getCurrentCUDAStream()));
}

// Lays lists of int32 records end to end, so that one copy takes them all to the device.
class Words {
 public:
  // Returns where the list starts. It is padded with zeros to `count` records.
  template <typename Record>
  int64_t Add(const std::vector<Record>& records, size_t count = 0) {
    const size_t start = words_.size();
    const size_t bytes = std::max(count, records.size()) * sizeof(Record);
    words_.resize(start + bytes / sizeof(int32_t));
    std::ranges::copy(std::as_bytes(std::span(records)),
                      reinterpret_cast<std::byte*>(words_.data() + start));
    return static_cast<int64_t>(start);
  }

  const std::vector<int32_t>& all() const { return words_; }

  template <typename Record>
  static const Record* At(const Tensor& words, int64_t start) {
    return reinterpret_cast<const Record*>(Data<int32_t>(words) + start);
  }

 private:
  std::vector<int32_t> words_;
};

}  // namespace hone::gpu
