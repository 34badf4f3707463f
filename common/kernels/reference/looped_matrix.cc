#include "common/kernels/reference/looped_matrix.h"

namespace hone {
namespace {

Tensor RowsOf(const Tensor& x, const RowGroups::Span& span) {
  return x.narrow(0, span.begin, span.rows);
}

}  // namespace

LoopedMatrix::LoopedMatrix(const Kernels& kernels, const Tensor& weights, GroupedUse use)
    : kernels_(kernels), rows_(weights.size(1)), columns_(weights.size(2)) {
  if (use.adapter) adapter_ = weights;
  for (int64_t group = 0; !use.adapter && group < weights.size(0); ++group) {
    matrices_.push_back(kernels.LayerMatrix(weights[group], use.frozen));
  }
}

void LoopedMatrix::RunAll(std::span<const RowGroups::Span> spans, Product product) const {
  for (const RowGroups::Span& span : spans) product(span);
}

Tensor LoopedMatrix::Times(const Tensor& x, const RowGroups& groups, bool transposed) const {
  Tensor out = x.new_empty({x.size(0), transposed ? columns_ : rows_});
  RunAll(groups.spans(), [&](const RowGroups::Span& span) {
    const Tensor from = RowsOf(x, span);
    const Tensor to = RowsOf(out, span);
    if (adapter_.defined()) {
      const Tensor weight = adapter_[span.group];
      return kernels_.MatMul(from, transposed ? weight : weight.t(), to, {});
    }
    const Matrix& matrix = *matrices_[span.group];
    transposed ? matrix.ApplyTransposed(from, to, {}) : matrix.Apply(from, to, {});
  });
  return out;
}

void LoopedMatrix::AddGradient(const Tensor& grad, const Tensor& x, const RowGroups& groups,
                               const Tensor& sum) const {
  RunAll(groups.spans(), [&](const RowGroups::Span& span) {
    kernels_.MatMul(RowsOf(grad, span).t(), RowsOf(x, span), sum[span.group], {.accumulate = true});
  });
}

}  // namespace hone
