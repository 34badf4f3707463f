// Gloo's own reduce-scatter is an all-reduce of a copy, and its all-gather copies twice. Here they
// are sends and receives in place, which can also be aborted, and whose errors name the peer.
#include <algorithm>
#include <functional>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/progress.h"
#include "common/collectives/backends.h"

namespace hone {
namespace {

using at::Tensor;
constexpr int kAnyPeer = -1;
constexpr int kFanOut = 4;

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(BackendPointer backend, const Membership& membership)
      : Communicator(membership.rank, membership.size, at::kCPU),
        backend_(std::move(backend)),
        name_of_(membership.name_of),
        timeout_(absl::ToChronoMilliseconds(membership.timeout)) {
    backend_->setTimeout(timeout_);
  }

  // Down a tree. A member passes the data on when it waits for them.
  Pending Broadcast(const Tensor& data, int root) override {
    const int place = (rank() - root + size()) % size();
    const auto pass_on = [this, data, root, place](Exchange& exchange) {
      const int end = std::min(size(), kFanOut * (place + 1) + 1);
      for (int child = kFanOut * place + 1; child < end; ++child) {
        exchange.Send(data, (root + child) % size());
      }
    };
    auto exchange = Begin();
    if (place == 0) {
      pass_on(*exchange);
    } else {
      exchange->Receive(data, (root + (place - 1) / kFanOut) % size());
      exchange->then = [this, pass_on, tag = tag_] {
        Exchange onward(*this, tag);
        pass_on(onward);
        onward.Finish(/*on_host=*/true);
      };
    }
    return Pending(std::move(exchange));
  }

  Pending AllReduce(const Tensor& data, Reduction reduction) override {
    auto exchange = Begin();
    std::vector<Tensor> tensors = {data};
    exchange->Add(kAnyPeer, [&] { return backend_->allreduce(tensors, OptionsFor(reduction)); });
    CountSent(2 * data.nbytes() * (size() - 1) / size());
    return Pending(std::move(exchange));
  }

  Pending AllGather(const Tensor& whole, const Tensor& part) override {
    const Tensor parts = whole.view({size(), part.numel()});
    auto exchange = Begin();
    for (const int peer : Others()) {
      exchange->Receive(parts[peer], peer);
      exchange->Send(part, peer);
    }
    CopyUnlessSame(parts[rank()], part);
    return Pending(std::move(exchange));
  }

  Pending ReduceScatter(const Tensor& part, const Tensor& whole) override {
    const Tensor parts = whole.view({size(), part.numel()});
    auto exchange = Begin();
    std::vector<Tensor> terms;
    for (const int peer : Others()) {
      exchange->Receive(terms.emplace_back(at::empty_like(parts[peer])), peer);
      exchange->Send(parts[peer], peer);
    }
    exchange->then = [sum = part.view(-1), own = parts[rank()], terms] {
      if (terms.size() > 1 && own.scalar_type() == at::kBFloat16) {
        const Tensor wide = own.to(at::kFloat);
        for (const Tensor& term : terms) wide.add_(term);
        sum.copy_(wide);
        return;
      }
      Tensor out = sum;
      for (size_t i = 0; i < terms.size(); ++i) at::add_out(out, i == 0 ? own : sum, terms[i]);
    };
    return Pending(std::move(exchange));
  }

  Pending AllToAll(const Tensor& out, std::span<const int64_t> out_rows, const Tensor& in,
                   std::span<const int64_t> in_rows) override {
    const std::vector<Tensor> outs = out.split_with_sizes({out_rows.data(), out_rows.size()});
    const std::vector<Tensor> ins = in.split_with_sizes({in_rows.data(), in_rows.size()});
    auto exchange = Begin();
    for (const int peer : Others()) {
      exchange->Receive(outs.at(peer), peer);
      exchange->Send(ins.at(peer), peer);
    }
    CopyUnlessSame(outs.at(rank()), ins.at(rank()));
    return Pending(std::move(exchange));
  }

  void Abort() override {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    for (c10d::Work* work : awaited_) work->abort();
  }

 private:
  class Exchange final : public Pending::Operation {
   public:
    Exchange(GlooCommunicator& group, int tag) : group_(group), tag_(tag) {}

    void Send(const Tensor& data, int peer) {
      std::vector<Tensor> tensors = {data};
      if (data.numel() > 0) Add(peer, [&] { return group_.backend_->send(tensors, peer, tag_); });
      group_.CountSent(static_cast<int64_t>(data.nbytes()));
    }
    void Receive(const Tensor& data, int peer) {
      std::vector<Tensor> tensors = {data};
      if (data.numel() > 0) Add(peer, [&] { return group_.backend_->recv(tensors, peer, tag_); });
    }
    void Add(int peer, const std::function<c10::intrusive_ptr<c10d::Work>()>& start) {
      try {
        works_.emplace_back(peer, start());
      } catch (const c10::Error&) {
        throw;  // a tensor that it cannot take
      } catch (const std::exception& error) {
        throw group_.Lost(peer, ReasonOf(error));
      }
    }

    void Finish(bool /*on_host*/) override {
      for (const auto& [peer, work] : works_) group_.WaitFor(peer, *work);
      if (then) then();
    }

    std::function<void()> then;

   private:
    GlooCommunicator& group_;
    const int tag_;
    std::vector<std::pair<int, c10::intrusive_ptr<c10d::Work>>> works_;
  };

  static void CopyUnlessSame(const Tensor& to, const Tensor& from) {
    if (to.data_ptr() != from.data_ptr()) to.copy_(from.view(to.sizes()));
  }

  std::unique_ptr<Exchange> Begin() {
    tag_ = (tag_ + 1) % (1 << 30);
    return std::make_unique<Exchange>(*this, tag_);
  }

  // From the next member on, so that they do not all start with the same one.
  std::vector<int> Others() const {
    std::vector<int> others;
    for (int i = 1; i < size(); ++i) others.push_back((rank() + i) % size());
    return others;
  }

  PeerLost Lost(int peer, std::string_view why) const {
    if (peer == kAnyPeer && size() == 2) peer = 1 - rank();
    const std::string who = peer == kAnyPeer ? "a peer" : name_of_(peer);
    return PeerLost(absl::StrCat("lost ", who, ": ", why));
  }

  void WaitFor(int peer, c10d::Work& work) {
    const InPhase waiting(WorkPhase::kWaiting);
    std::unique_lock lock(mutex_);
    std::string why = "the exchange was called off";
    bool done = false;
    if (!aborted_) {
      if (peer != kAnyPeer) awaited_.insert(&work);
      lock.unlock();
      try {
        // An all-reduce has the timeout already, and says more when its own ends.
        done = work.wait(peer == kAnyPeer ? kNoTimeout : timeout_);
      } catch (const std::exception& error) {
        why = ReasonOf(error);
      }
      lock.lock();
      awaited_.erase(&work);
    }
    if (!done) throw Lost(peer, why);
  }

  const BackendPointer backend_;
  const std::function<std::string(int)> name_of_;
  const std::chrono::milliseconds timeout_;
  int tag_ = 0;

  std::mutex mutex_;
  bool aborted_ = false;
  std::set<c10d::Work*> awaited_;
};

}  // namespace

std::unique_ptr<Communicator> OverGloo(BackendPointer backend, const Membership& membership) {
  return std::make_unique<GlooCommunicator>(std::move(backend), membership);
}

}  // namespace hone
