#include "common/kernels/reference/nf4_matrix.h"

#include "common/kernels/reference/joined_matrix.h"

namespace hone {

Nf4Matrix::Nf4Matrix(const Kernels& kernels, std::span<const Nf4Weight> modules,
                     at::ScalarType type, int64_t slab_bytes)
    : modules_(modules.begin(), modules.end()),
      kernels_(kernels),
      type_(type),
      slab_bytes_(slab_bytes) {
  for (const Nf4Weight& module : modules) rows_ += module.rows;
}

void Nf4Matrix::ForEachSlab(const at::TensorOptions& options,
                            const std::function<void(int64_t, const Tensor&)>& use) const {
  const int64_t columns = modules_[0].weight().columns;
  const int64_t row_bytes = columns * static_cast<int64_t>(options.dtype().itemsize());
  // A multiple of 64 keeps each slab's part of the other tensors aligned for tensor cores.
  const int64_t most = std::max<int64_t>(slab_bytes_ / row_bytes / 64, 1) * 64;
  const Tensor buffer = at::empty({std::min(most, rows_), columns}, options);
  for (int64_t first = 0; first < rows_; first += most) {
    const int64_t last = std::min(first + most, rows_);
    int64_t top = 0;
    for (const Nf4Reader& module : modules_) {
      const int64_t begin = std::max(first, top);
      const int64_t end = std::min(last, top + module.weight().rows);
      if (begin < end) Read(module, begin - top, buffer.slice(0, begin - first, end - first));
      top += module.weight().rows;
    }
    use(first, buffer.narrow(0, 0, last - first));
  }
}

void Nf4Matrix::Apply(const Tensor& x, const Tensor& out, ProductMode mode) const {
  ForEachSlab(x.options(), [&](int64_t first, const Tensor& slab) {
    kernels_.MatMul(x, slab.t(), out.narrow(1, first, slab.size(0)), mode);
  });
}

void Nf4Matrix::ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const {
  ForEachSlab(grad.options(), [&](int64_t first, const Tensor& slab) {
    kernels_.MatMul(grad.narrow(1, first, slab.size(0)), slab, out, mode);
    mode.accumulate = true;
  });
}

Tensor Nf4Matrix::Rows(const Tensor& ids) const {
  JoinedRows rows(ids);
  for (const Nf4Reader& module : modules_) {
    rows.Add(module.weight().rows, [&](const Tensor& own) { return module.Rows(own).to(type_); });
  }
  return rows.all();
}

std::vector<Tensor> Nf4Matrix::Memory() const {
  std::vector<Tensor> all;
  for (const Nf4Reader& module : modules_) {
    all.insert(all.end(), {module.weight().codes, module.weight().scales});
  }
  return all;
}

}  // namespace hone
