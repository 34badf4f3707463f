// Sends tokens to the ranks that have their experts.
#pragma once

#include "common/collectives/communicator.h"
#include "common/model/expert_exchange.h"

namespace hone {

// Member i of the group has the i-th of as many equal runs of experts.
class AllToAllExchange : public ExpertExchange {
 public:
  explicit AllToAllExchange(Communicator& group) : group_(group) {}

  std::unique_ptr<ExpertRoute> Route(const Tensor& chosen, int64_t experts) const override;

 private:
  Communicator& group_;
};

}  // namespace hone
