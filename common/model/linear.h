// A linear layer: a base product, plus whichever adapter each range of rows has.
#pragma once

#include <span>
#include <vector>

#include "common/model/adapter.h"

namespace hone {

class Linear {
 public:
  // What Backward needs from Forward.
  struct Saved {
    Tensor input;
    std::vector<Tensor> low_rank;  // A * x, for each range of rows
  };

  Linear() = default;
  Linear(const Kernels& kernels, int64_t layer, Site site, int64_t outputs, Projection base,
         Weight bias);

  // x: [tokens, inputs].
  Projected Forward(const Tensor& x, std::span<const AdapterRows> adapters, Saved& saved) const;
  // Adds to the gradients of whatever is trained, and returns that of x if `need_input` is set.
  // It may write in any room after the rows of `grad`.
  Tensor Backward(const Tensor& grad, std::span<const AdapterRows> adapters, const Saved& saved,
                  bool need_input = true) const;

  const Matrix& base() const { return *base_.matrix; }

 private:
  // The one adapter of all the rows, if the next kernel can add its term.
  const AdapterSite* Deferred(std::span<const AdapterRows> adapters, int64_t rows) const;

  const Kernels* kernels_ = nullptr;
  int64_t layer_ = 0;
  Site site_ = kQkv;
  int64_t outputs_ = 0;
  Projection base_;
  Weight bias_;
};

}  // namespace hone
