// The SwiGLU MLPs of a layer's experts, on the rows that a route brings them.
#pragma once

#include <array>

#include "common/model/block.h"
#include "common/model/expert_exchange.h"

namespace hone {

class RoutedExperts {
 public:
  // `lora` has one for each stack, or none.
  struct Call {
    const ExpertRoute& route;
    std::span<const ExpertLora> lora;
    Tensor rows;     // [rows, hidden]
    Tensor weights;  // [rows, 1], fp32
  };
  struct Gradients {
    Tensor rows;
    Tensor weights;
  };

  // `base` is as in BlockParts.
  static absl::StatusOr<RoutedExperts> Load(const BlockParts& parts, const RoutedExperts* base);

  // Those of this process.
  int64_t count() const { return count_; }
  bool waits() const { return stacks_[0].matrix->waits() || stacks_[1].matrix->waits(); }

  // Forward leaves its first product in `gate_up`. Without that, Backward computes it again.
  Tensor Forward(const Call& call, Tensor& gate_up) const;
  Gradients Backward(const Tensor& grad, const Call& call, Tensor gate_up) const;

 private:
  struct Matrices {
    std::shared_ptr<const GroupedMatrix> matrix;
    Tensor grad;
  };

  Tensor Project(int stack, const Tensor& x, const Call& call) const;
  Tensor Back(int stack, const Tensor& grad, const Tensor& x, const Call& call) const;

  const Kernels* kernels_ = nullptr;
  bool grouped_ = true;
  int64_t count_ = 0;
  std::array<Matrices, 2> stacks_;
};

}  // namespace hone
