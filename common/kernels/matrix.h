// The matrix of a linear layer, and what such a layer hands to the kernel after it.
#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <optional>
#include <vector>

namespace hone {

using at::Tensor;

// out = scale * product, or out += scale * product.
struct ProductMode {
  float scale = 1;
  bool accumulate = false;
};

enum class StackSide { kAbove, kBelow };

struct StackedMatrix;

// The matrix W [rows, columns] of a linear layer, in whatever form suits the device.
class Matrix {
 public:
  virtual ~Matrix() = default;
  // x [tokens, columns] times W^T. `out` has x's type or is fp32.
  virtual void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const = 0;
  // grad [tokens, rows] times W.
  virtual void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const = 0;
  virtual Tensor Rows(const Tensor& ids) const = 0;

  // Either product as a new tensor, `width` wide.
  virtual Tensor Times(const Tensor& x, bool transposed, int64_t width) const {
    Tensor out = at::empty({x.size(0), width}, x.options());
    transposed ? ApplyTransposed(x, out, {}) : Apply(x, out, {});
    return out;
  }

  // The tensors that hold its values. Their memory may move between two products.
  virtual std::vector<Tensor> Memory() const { return {}; }

  // W with further rows on one side, sharing its memory. Empty if it has no room there.
  virtual std::optional<StackedMatrix> Stack(int64_t rows, StackSide side) const;
};

struct StackedMatrix {
  std::shared_ptr<const Matrix> matrix;
  Tensor added_rows;  // for the caller to fill
  StackSide side = StackSide::kAbove;
};

inline std::optional<StackedMatrix> Matrix::Stack(int64_t /*rows*/, StackSide /*side*/) const {
  return std::nullopt;
}

// A linear layer's output, less the terms that the next kernel adds as it reads it:
// value + bias + scale * low_rank * B^T. Only kernels that FinishProjections are given such terms.
struct Projected {
  struct Module {
    int64_t first_output = 0;
    Tensor b;  // [outputs, rank]
  };

  Tensor value;     // [tokens, outputs]
  Tensor bias;      // may be undefined
  Tensor low_rank;  // [tokens, modules * rank], if there are modules
  std::vector<Module> modules;
  float scale = 0;
};

}  // namespace hone
