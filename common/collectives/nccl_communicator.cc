#include "common/collectives/backends.h"

#ifdef HONE_CUDA
#define USE_C10D_NCCL
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/base/progress.h"

namespace hone {
namespace {

using at::Tensor;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// Left alone, c10d's watchdog answers a failure by sleeping for a minute and killing the process,
// and a rollout server must outlive a failed transfer. torchrun sets the first of these. It is done
// before `main`, since setenv is not safe beside other threads.
[[gnu::constructor]] void TameWatchdog() {
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2", /*overwrite=*/1);  // abort the group alone
  setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "10", 0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", 0);
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", 0);
  setenv("TORCH_NCCL_TRACE_BUFFER_SIZE", "0", 0);
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(BackendPointer backend, const Membership& membership)
      : Communicator(membership.rank, membership.size, membership.device),
        backend_(std::move(backend)),
        name_of_(membership.name_of),
        timeout_(membership.timeout) {}
  // A shutdown would wait for peers that may be gone.
  ~NcclCommunicator() override {
    try {
      Abort();
    } catch (const std::exception&) {  // it timed out, and the memory stays taken
    }
  }

  Pending Broadcast(const Tensor& data, int root) override {
    std::vector<Tensor> tensors = {data};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    const bool is_last = (rank() + 1) % size() == root;
    return Start(is_last ? 0 : data.nbytes(),
                 [&] { return backend_->broadcast(tensors, options); });
  }

  Pending AllReduce(const Tensor& data, Reduction reduction) override {
    std::vector<Tensor> tensors = {data};
    return Start(2 * data.nbytes() * (size() - 1) / size(),
                 [&] { return backend_->allreduce(tensors, OptionsFor(reduction)); });
  }

  Pending AllGather(const Tensor& whole, const Tensor& part) override {
    Tensor out = whole.view(-1);
    Tensor in = part.view(-1);
    return Start(part.nbytes() * (size() - 1), [&] { return backend_->_allgather_base(out, in); });
  }

  Pending ReduceScatter(const Tensor& part, const Tensor& whole) override {
    Tensor out = part.view(-1);
    Tensor in = whole.view(-1);
    return Start(part.nbytes() * (size() - 1),
                 [&] { return backend_->_reduce_scatter_base(out, in); });
  }

  Pending AllToAll(const Tensor& out, std::span<const int64_t> out_rows, const Tensor& in,
                   std::span<const int64_t> in_rows) override {
    Tensor received = out;
    Tensor sent = in;
    std::vector<int64_t> out_sizes(out_rows.begin(), out_rows.end());
    std::vector<int64_t> in_sizes(in_rows.begin(), in_rows.end());
    const int64_t rows = std::max<int64_t>(in.size(0), 1);
    return Start(in.nbytes() / rows * (in.size(0) - in_rows[rank()]),
                 [&] { return backend_->alltoall_base(received, sent, out_sizes, in_sizes); });
  }

  // The watchdog notes a failure before it releases the device.
  void Check() const override {
    if (aborted_) throw Lost("the exchange was called off");
    const c10d::ErrorType error = backend_->getError();
    if (error == c10d::ErrorType::TIMEOUT) throw TimedOut();
    if (error != c10d::ErrorType::SUCCESS) throw Lost("NCCL's connection failed");
  }

  void Abort() override {
    if (!aborted_.exchange(true)) backend_->abort();
  }

 private:
  class Queued final : public Pending::Operation {
   public:
    Queued(NcclCommunicator& group, WorkPointer work) : group_(group), work_(std::move(work)) {}

    void Finish(bool on_host) override {
      const InPhase waiting(WorkPhase::kWaiting);
      // c10d's blocking wait holds up the thread's queue first, and cannot be called off.
      while (on_host && !work_->isCompleted()) {
        group_.Check();
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
      group_.Guard([&] { work_->wait(); });
      group_.Check();
    }

   private:
    NcclCommunicator& group_;
    const WorkPointer work_;
  };

  PeerLost Lost(std::string_view why) const {
    const std::string who = size() == 2 ? name_of_(1 - rank()) : "a peer";
    return PeerLost(absl::StrCat("lost ", who, ": ", why));
  }
  PeerLost TimedOut() const { return Lost("no answer in " + absl::FormatDuration(timeout_)); }

  void Guard(absl::FunctionRef<void()> call) const {
    try {
      call();
    } catch (const c10::DistError& error) {
      throw Lost(ReasonOf(error));
    }
  }

  Pending Start(size_t bytes_sent, absl::FunctionRef<WorkPointer()> start) {
    Check();
    WorkPointer work;
    Guard([&] { work = start(); });
    CountSent(static_cast<int64_t>(bytes_sent));
    return Pending(std::make_unique<Queued>(*this, std::move(work)));
  }

  const BackendPointer backend_;
  const std::function<std::string(int)> name_of_;
  const absl::Duration timeout_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

std::unique_ptr<Communicator> OverNccl(const StorePointer& store, const Membership& membership) {
  // Its kernels are short, and others wait for them.
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = absl::ToChronoMilliseconds(membership.timeout);
  BackendPointer backend =
      c10::make_intrusive<c10d::ProcessGroupNCCL>(store, membership.rank, membership.size, options);
  const at::Device device = membership.device.has_index()
                                ? membership.device
                                : at::Device(at::kCUDA, c10::cuda::current_device());
  auto communicator = std::make_unique<NcclCommunicator>(backend, membership);
  backend->eagerConnectSingleDevice(device);
  return communicator;
}

}  // namespace hone
#else
std::unique_ptr<hone::Communicator> hone::OverNccl(const StorePointer& /*store*/,
                                                   const Membership& /*membership*/) {
  throw std::runtime_error("this build has no CUDA");
}
#endif
