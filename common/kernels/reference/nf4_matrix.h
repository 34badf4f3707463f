// NF4 modules, one above another, which each product turns into dense slabs for its kernels'
// MatMul.
#pragma once

#include "common/kernels/kernels.h"
#include "common/kernels/reference/nf4.h"

namespace hone {

class Nf4Matrix : public Matrix {
 public:
  // The most that a product holds dense. Each projection of a 9B model is one slab in bf16.
  static constexpr int64_t kSlabBytes = int64_t{256} << 20;

  // `type` is what Rows gives.
  Nf4Matrix(const Kernels& kernels, std::span<const Nf4Weight> modules, at::ScalarType type,
            int64_t slab_bytes = kSlabBytes);

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override;
  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override;
  Tensor Rows(const Tensor& ids) const override;
  std::vector<Tensor> Memory() const override;

 protected:
  // Fills `out` with the module's rows from `first` on.
  virtual void Read(const Nf4Reader& module, int64_t first, const Tensor& out) const {
    module.Read(first, out);
  }

  std::vector<Nf4Reader> modules_;

 private:
  // Calls use(first row, slab) for each slab in turn.
  void ForEachSlab(const at::TensorOptions& options,
                   const std::function<void(int64_t, const Tensor&)>& use) const;

  const Kernels& kernels_;
  at::ScalarType type_;
  int64_t slab_bytes_;
  int64_t rows_ = 0;
};

}  // namespace hone
