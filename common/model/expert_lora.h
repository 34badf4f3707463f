// LoRA matrices for each expert of one stack.
#pragma once

#include "common/kernels/kernels.h"
#include "common/model/expert_exchange.h"

namespace hone {

// It keeps PEFT's shapes, those of ExpertLoraStacks, and has all the experts on every rank.
class ExpertLora {
 public:
  // `hollow` is as in shards.h.
  ExpertLora(const Kernels& kernels, Weight a, Weight b, int64_t rank, float scale, bool hollow);

  // B as [experts, outputs, rank]: a view, in which neighbours are far apart.
  static Tensor ByExpert(const Tensor& b, int64_t rank) {
    return b.unflatten(1, {rank, -1}).permute({2, 0, 1});
  }

  // Call it whenever the weights have changed.
  void Refresh() const;
  bool waits() const;

  // `grouped` is GroupedUse's. They add to y, and to `grad_x` and the matrices' gradients.
  void Forward(const Tensor& x, const ExpertRoute& route, bool grouped, const Tensor& y) const;
  void Backward(const Tensor& grad, const Tensor& x, const ExpertRoute& route, bool grouped,
                const Tensor& grad_x) const;

 private:
  // A and B, of the route's experts.
  std::array<std::unique_ptr<GroupedMatrix>, 2> Local(const ExpertRoute& route, bool grouped) const;

  const Kernels* kernels_;
  Weight a_;
  Weight b_;
  int64_t rank_;
  float scale_;
  Tensor arranged_b_;  // a contiguous copy; undefined if it is hollow
};

}  // namespace hone
