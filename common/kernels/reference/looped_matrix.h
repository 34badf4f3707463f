// A GroupedMatrix that gives each expert a product of its own.
#pragma once

#include "absl/functional/function_ref.h"
#include "common/kernels/kernels.h"

namespace hone {

class LoopedMatrix : public GroupedMatrix {
 public:
  LoopedMatrix(const Kernels& kernels, const Tensor& weights, GroupedUse use);

  Tensor Times(const Tensor& x, const RowGroups& groups, bool transposed) const override;
  void AddGradient(const Tensor& grad, const Tensor& x, const RowGroups& groups,
                   const Tensor& sum) const override;
  bool waits() const override { return true; }

 protected:
  using Product = absl::FunctionRef<void(const RowGroups::Span&)>;
  virtual void RunAll(std::span<const RowGroups::Span> spans, Product product) const;

 private:
  const Kernels& kernels_;
  const int64_t rows_;
  const int64_t columns_;
  // An adapter's are made afresh for each pass, so they stay one tensor.
  Tensor adapter_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

}  // namespace hone
