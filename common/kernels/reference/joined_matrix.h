// Matrices of different forms, one above another.
#pragma once

#include "common/kernels/matrix.h"

namespace hone {

// Gathers rows from the parts of a matrix in turn, without waiting for the device.
class JoinedRows {
 public:
  explicit JoinedRows(Tensor ids) : ids_(std::move(ids)) {}

  // `rows_of` takes ids within the next part, which has `count` rows.
  template <typename RowsOf>
  void Add(int64_t count, const RowsOf& rows_of) {
    const Tensor rows = rows_of(ids_.clamp(0, count - 1));
    all_ = all_.defined() ? at::where(ids_.ge(0).unsqueeze(1), rows, all_) : rows;
    ids_ = ids_ - count;
  }

  const Tensor& all() const { return all_; }

 private:
  Tensor ids_;
  Tensor all_;
};

class JoinedMatrix : public Matrix {
 public:
  struct Part {
    std::unique_ptr<Matrix> matrix;
    int64_t rows = 0;
  };

  explicit JoinedMatrix(std::vector<Part> parts) : parts_(std::move(parts)) {}

  void Apply(const Tensor& x, const Tensor& out, ProductMode mode) const override {
    int64_t first = 0;
    for (const auto& [matrix, rows] : parts_) {
      matrix->Apply(x, out.narrow(1, first, rows), mode);
      first += rows;
    }
  }

  void ApplyTransposed(const Tensor& grad, const Tensor& out, ProductMode mode) const override {
    int64_t first = 0;
    for (const auto& [matrix, rows] : parts_) {
      matrix->ApplyTransposed(grad.narrow(1, first, rows), out, mode);
      mode.accumulate = true;
      first += rows;
    }
  }

  Tensor Rows(const Tensor& ids) const override {
    JoinedRows rows(ids);
    for (const Part& part : parts_) {
      rows.Add(part.rows, [&](const Tensor& own) { return part.matrix->Rows(own); });
    }
    return rows.all();
  }

  std::vector<Tensor> Memory() const override {
    std::vector<Tensor> all;
    for (const Part& part : parts_) {
      std::ranges::move(part.matrix->Memory(), std::back_inserter(all));
    }
    return all;
  }

 private:
  std::vector<Part> parts_;
};

}  // namespace hone
