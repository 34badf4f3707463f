#include "common/collectives/communicator.h"

namespace hone {
namespace {

using at::Tensor;

class LoneCommunicator final : public Communicator {
 public:
  explicit LoneCommunicator(at::Device device) : Communicator(0, 1, device) {}

  Pending Broadcast(const Tensor& /*data*/, int /*root*/) override { return {}; }
  Pending AllReduce(const Tensor& /*data*/, Reduction /*reduction*/) override { return {}; }
  Pending AllGather(const Tensor& whole, const Tensor& part) override { return Copy(whole, part); }
  Pending ReduceScatter(const Tensor& part, const Tensor& whole) override {
    return Copy(part, whole);
  }
  Pending AllToAll(const Tensor& out, std::span<const int64_t> /*out_rows*/, const Tensor& in,
                   std::span<const int64_t> /*in_rows*/) override {
    return Copy(out, in);
  }
  void Abort() override {}

 private:
  static Pending Copy(const Tensor& to, const Tensor& from) {
    if (to.data_ptr() != from.data_ptr()) to.copy_(from.view(to.sizes()));
    return {};
  }
};

}  // namespace

std::unique_ptr<Communicator> Communicator::Alone(at::Device device) {
  return std::make_unique<LoneCommunicator>(device);
}

}  // namespace hone
