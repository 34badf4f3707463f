// Collective operations among a fixed group of processes: over NCCL on GPUs, and Gloo on CPUs.
#pragma once

#include <ATen/ATen.h>

#include <atomic>
#include <memory>
#include <span>
#include <stdexcept>

namespace hone {

// A peer is gone, or did not answer in time. The group is of no more use.
class PeerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An operation under way. Leave its tensors alone until it has been waited for. Both calls may
// throw PeerLost, and do nothing the second time or on an empty one.
class [[nodiscard]] Pending {
 public:
  class Operation {
   public:
    virtual ~Operation() = default;
    virtual void Finish(bool on_host) = 0;
  };

  Pending() = default;
  explicit Pending(std::unique_ptr<Operation> operation) : operation_(std::move(operation)) {}

  // What the thread queues on its device from now on sees the result. On a GPU it returns at once.
  void Wait() { Finish(/*on_host=*/false); }
  // Returns only when the result is there, on a GPU too.
  void Await() { Finish(/*on_host=*/true); }

 private:
  void Finish(bool on_host) {
    if (const auto operation = std::move(operation_)) operation->Finish(on_host);
  }

  std::unique_ptr<Operation> operation_;
};

enum class Reduction : uint8_t { kSum, kMax };

// Every member starts the same operations in the same order, from one thread at a time. Tensors are
// contiguous and on device(). It must outlive its pending operations.
class Communicator {
 public:
  // A group of one, which only copies.
  static std::unique_ptr<Communicator> Alone(at::Device device);

  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  at::Device device() const { return device_; }
  // The payload that this member has sent. For NCCL, what a ring would.
  int64_t bytes_sent() const { return bytes_sent_; }

  virtual Pending Broadcast(const at::Tensor& data, int root) = 0;
  // Every member gets the same bits.
  virtual Pending AllReduce(const at::Tensor& data, Reduction reduction) = 0;
  // `whole` is size() parts, in the members' order. `part` may be this member's own among them.
  virtual Pending AllGather(const at::Tensor& whole, const at::Tensor& part) = 0;
  // Sums. The same shapes as for AllGather, and `whole` is undefined afterwards outside `part`.
  virtual Pending ReduceScatter(const at::Tensor& part, const at::Tensor& whole) = 0;
  // Member i is sent the next in_rows[i] rows of `in`, and fills the next out_rows[i] of `out`.
  virtual Pending AllToAll(const at::Tensor& out, std::span<const int64_t> out_rows,
                           const at::Tensor& in, std::span<const int64_t> in_rows) = 0;

  // On a GPU, an operation that fails after its Wait leaves garbage. Call this once the device has
  // caught up, before anything computed from such results leaves the process. It throws PeerLost.
  virtual void Check() const {}

  // From any thread: all waits, now and later, throw. On a CPU an AllReduce runs to its timeout.
  virtual void Abort() = 0;

 protected:
  Communicator(int rank, int size, at::Device device) : rank_(rank), size_(size), device_(device) {}
  void CountSent(int64_t bytes) { bytes_sent_ += bytes; }

 private:
  const int rank_;
  const int size_;
  const at::Device device_;
  std::atomic<int64_t> bytes_sent_ = 0;
};

}  // namespace hone
