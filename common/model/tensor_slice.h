// The part of a tensor that one of several processes holds.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace hone {

// The slices of all those processes cover the tensor once, in the processes' order.
struct TensorSlice {
  std::vector<int64_t> shape;  // of the whole
  int64_t begin = 0;           // the first value's place in the flattened whole
  at::Tensor values;           // a flat, live view; it may be empty, and still has the type
  bool everywhere = false;     // each process holds all of it instead

  static TensorSlice Of(const at::Tensor& whole) {
    return {whole.sizes().vec(), 0, whole.view(-1)};
  }
  // What the flat `buffer` holds of a tensor that starts at `offset` in it, which may be outside
  // it.
  static TensorSlice Within(const at::Tensor& buffer, int64_t offset, std::vector<int64_t> shape) {
    const int64_t size = c10::multiply_integers(shape);
    const auto inside = [&](int64_t at) { return std::clamp<int64_t>(at, 0, buffer.numel()); };
    return {std::move(shape), std::clamp<int64_t>(-offset, 0, size),
            buffer.slice(0, inside(offset), inside(offset + size))};
  }
  int64_t end() const { return begin + values.numel(); }
  bool whole() const { return values.numel() == c10::multiply_integers(shape); }
};

// Every process has every name.
using NamedSlices = std::map<std::string, TensorSlice>;

}  // namespace hone
