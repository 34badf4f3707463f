// An orchestrator's real queue, pool and journal, with simulated workers on threads and no sockets.
#pragma once

#include <list>
#include <thread>

#include "services/orchestrator/runs/run_queue.h"
#include "tests/support/simulated_worker.h"

namespace hone {

// What befalls a worker as it is about to carry out a command.
enum class Fate : uint8_t { kObeys, kDies, kDiesBeforeAnswering, kDrains };

class SimulatedService {
 public:
  // It is called on the workers' threads, one at a time. It may change the answer.
  using Director = std::function<Fate(const v1::WorkerCommand&, std::optional<v1::WorkerEvent>&)>;

  SimulatedService(const std::filesystem::path& state, int32_t tenants, Director director)
      : director_(std::move(director)),
        journal_(Journal::Open(state).value()),
        pool_({.lease_seconds = 3600, .tenants = tenants}, metrics_),
        queue_(RunQueue::Open(*journal_, state / "runs", tenants,
                              {journal_->database(), pool_, metrics_, {.submitted = true}})
                   .value()),
        server_([this] { queue_->Serve(); }) {
    pool_.Open(std::bind_front(&Journal::ReserveEpochs, journal_.get()));
  }

  // As on SIGTERM.
  ~SimulatedService() {
    queue_->Drain();
    server_.join();
    pool_.Close(absl::UnavailableError("stopped"));
  }

  RunQueue& queue() { return *queue_; }
  Database& database() { return journal_->database(); }

  // It comes back whenever it has died or left.
  void AddWorker(v1::WorkerRole role) {
    workers_.emplace_back([this, role] {
      v1::RegisterRequest request;
      request.set_role(role);
      request.set_name("simulated");
      request.set_address("none");
      for (auto lease = pool_.Register(request); lease.ok(); lease = pool_.Register(request)) {
        Work(lease->lease_epoch());
        pool_.Disconnect(lease->lease_epoch());
      }
    });
  }

 private:
  struct Stream final : CommandStream {
    void Send(v1::WorkerCommand command) override { commands.Push(std::move(command)); }
    void Close(const absl::Status& /*status*/) override { commands.Push(std::nullopt); }

    Mailbox<std::optional<v1::WorkerCommand>> commands;
  };

  void Work(int64_t lease) {
    const auto stream = std::make_shared<Stream>();
    if (!pool_.Attach(lease, stream).ok()) return;
    SimulatedWorker worker(/*vocab=*/50);
    while (const auto command = stream->commands.Pop(absl::InfiniteDuration()).value()) {
      std::optional<v1::WorkerEvent> event = worker.Obey(*command);
      std::unique_lock lock(directing_);
      const Fate fate = director_(*command, event);
      lock.unlock();
      if (fate == Fate::kDiesBeforeAnswering) return;
      if (event) pool_.Deliver(lease, *std::move(event));
      if (fate == Fate::kDies) return;
      if (fate != Fate::kDrains) continue;
      v1::WorkerEvent draining;
      draining.mutable_draining();
      pool_.Deliver(lease, draining);
    }
  }

  const Director director_;
  std::mutex directing_;
  Metrics metrics_;
  const std::unique_ptr<Journal> journal_;
  WorkerPool pool_;
  const std::unique_ptr<RunQueue> queue_;
  std::thread server_;
  std::list<std::jthread> workers_;
};

}  // namespace hone
