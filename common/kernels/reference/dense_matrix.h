// A matrix that is a plain tensor, multiplied by its kernels' MatMul.
#pragma once

#include "common/kernels/kernels.h"

namespace hone {

class DenseMatrix : public Matrix {
 public:
  DenseMatrix(const Kernels& kernels, Tensor weight)
      : kernels_(kernels), weight_(std::move(weight)), transposed_(weight_.t()) {}

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    kernels_.MatMul(x, transposed_, out, mode);
  }
  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    kernels_.MatMul(grad, weight_, out, mode);
  }
  Tensor Rows(const Tensor& ids) const override { return weight_.index_select(0, ids); }
  std::vector<Tensor> Memory() const override { return {weight_}; }

 protected:
  const Kernels& kernels_;
  Tensor weight_;

 private:
  Tensor transposed_;
};

}  // namespace hone
