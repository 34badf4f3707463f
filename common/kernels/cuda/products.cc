// CudaKernels' matrices, and the room in them and in gradients for an adapter.
#include <array>

#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/cuda/device/arguments.h"
#include "common/kernels/cuda/device/quantize.h"
#include "common/kernels/cuda/fp8_matrix.h"
#include "common/kernels/reference/dense_matrix.h"
#include "common/kernels/reference/joined_matrix.h"

namespace hone {
namespace {

// A frozen matrix with free rows on both sides: one for the served adapter's A, and one for the
// trained adapter's. Each then gets A * x from the product that it needs anyway.
class RoomyMatrix : public DenseMatrix {
 public:
  // `buffer` is [room + rows + room, columns].
  RoomyMatrix(const Kernels& kernels, const Tensor& buffer, int64_t room)
      : DenseMatrix(kernels, buffer.slice(0, room, -room)), buffer_(buffer), room_(room) {}

  std::optional<StackedMatrix> Stack(int64_t rows, StackSide side) const override {
    const bool above = side == StackSide::kAbove;
    std::weak_ptr<const Matrix>& user = users_[above];
    if (rows > room_ || !user.expired()) return std::nullopt;
    const Tensor both = buffer_.narrow(0, above ? room_ - rows : room_, weight_.size(0) + rows);
    const auto matrix = std::make_shared<const DenseMatrix>(kernels_, both);
    user = matrix;
    return StackedMatrix{matrix, both.narrow(0, above ? 0 : weight_.size(0), rows), side};
  }

 private:
  Tensor buffer_;
  int64_t room_;
  mutable std::array<std::weak_ptr<const Matrix>, 2> users_;
};

}  // namespace

CudaKernels::CudaKernels(const KernelOptions& options)
    : AtenKernels(options),
      adapter_room_(options.fp8 ? 0 : RoundUp(gpu::kMostModules * options.adapter_rank, 64)) {}

std::unique_ptr<Matrix> CudaKernels::LayerMatrix(Tensor weight, bool frozen) const {
  if (options_.fp8) {
    // Rows that fill no block, such as those of a recurrent layer's gates, stay in bf16.
    const int64_t rows = weight.size(0);
    const int64_t blocked = weight.size(1) % gpu::kFp8Block == 0 ? rows - rows % gpu::kFp8Block : 0;
    if (blocked == 0) return ViewMatrix(std::move(weight));
    if (blocked == rows) return gpu::Fp8Matrix(std::move(weight), frozen);
    const Tensor rest = weight.slice(0, blocked);
    std::vector<JoinedMatrix::Part> parts;
    parts.push_back({gpu::Fp8Matrix(weight.slice(0, 0, blocked), frozen), blocked});
    parts.push_back({ViewMatrix(frozen ? rest.clone() : rest), rows - blocked});
    return std::make_unique<JoinedMatrix>(std::move(parts));
  }
  if (!frozen || adapter_room_ == 0) return ViewMatrix(std::move(weight));
  return std::make_unique<RoomyMatrix>(
      *this, at::constant_pad_nd(weight, {0, 0, adapter_room_, adapter_room_}), adapter_room_);
}

Tensor CudaKernels::NewGradient(const Tensor& like) const {
  return at::empty({like.size(0), like.size(1) + adapter_room_}, like.options())
      .narrow(1, 0, like.size(1));
}

}  // namespace hone
