#include "services/trainer/parallel/replica_sum.h"

#include <deque>

#include "common/base/progress.h"

namespace hone {

void SumOverReplicas(const Parameters& parameters, Communicator& replicas, at::ScalarType type) {
  if (replicas.size() == 1) return;
  struct Sum {
    Tensor grad;
    Tensor sent;  // the same, if it has that type and device
    Pending pending;
  };
  std::deque<Sum> under_way;
  const auto finish_until = [&](size_t left) {
    for (; under_way.size() > left; under_way.pop_front()) {
      Sum& oldest = under_way.front();
      oldest.pending.Wait();
      oldest.grad.copy_(oldest.sent);
      NoteProgress();
    }
  };
  for (const FlatParameters& layer : parameters.layers) {
    const Tensor sent = layer.grad.to(replicas.device(), type);
    under_way.push_back({layer.grad, sent, replicas.AllReduce(sent, Reduction::kSum)});
    finish_until(1);
  }
  finish_until(0);
}

}  // namespace hone
