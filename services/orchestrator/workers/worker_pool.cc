#include "services/orchestrator/workers/worker_pool.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "common/service/log.h"

namespace hone {
namespace {

constexpr int kHeartbeatsPerLease = 8;
constexpr size_t kMaxWorkers = 4096;
constexpr size_t kMaxNameBytes = 128;

v1::WorkerFailure Loss(std::string message) {
  v1::WorkerFailure failure;
  failure.set_message(std::move(message));
  return failure;
}

absl::Status NoSuchLease(int64_t lease) {
  return absl::FailedPreconditionError(absl::StrCat("lease ", lease, " has ended"));
}

}  // namespace

std::string Worker::Describe() const {
  return absl::StrCat(role == v1::WORKER_ROLE_TRAINER ? "the trainer '" : "the rollout server '",
                      name, "'");
}

WorkerPool::WorkerPool(v1::LoadRun load, double lease_seconds, Metrics& metrics,
                       std::function<void(WorkerNews)> on_news)
    : load_(std::move(load)),
      lease_seconds_(lease_seconds),
      on_news_(std::move(on_news)),
      trainers_(metrics.Gauge("hone_trainers", "Trainers that hold a lease.")),
      rollout_servers_(metrics.Gauge("hone_rollout_servers", "Rollout servers that hold a lease.")),
      workers_lost_(
          metrics.Counter("hone_workers_lost_total", "Workers that failed or were lost.")) {}

absl::StatusOr<v1::RegisterResponse> WorkerPool::Register(const v1::RegisterRequest& request) {
  if (request.role() != v1::WORKER_ROLE_TRAINER && request.role() != v1::WORKER_ROLE_ROLLOUT) {
    return BadInput("role must be WORKER_ROLE_TRAINER or WORKER_ROLE_ROLLOUT");
  }
  for (const std::string& text : {request.name(), request.address()}) {
    if (text.empty() || text.size() > kMaxNameBytes ||
        std::ranges::any_of(text, absl::ascii_iscntrl)) {
      return BadInput("name and address must each be 1 to ", kMaxNameBytes, " bytes of plain text");
    }
  }
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::FailedPreconditionError("the run has ended");
  if (members_.size() >= kMaxWorkers) {
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMaxWorkers, " workers"));
  }
  if (request.role() == v1::WORKER_ROLE_TRAINER && Count(v1::WORKER_ROLE_TRAINER) > 0) {
    return absl::FailedPreconditionError("the run already has a trainer");
  }
  const Worker worker{++last_lease_, request.role(), request.name()};
  members_[worker.lease].worker = worker;
  roles_seen_.insert(worker.role);
  UpdateGauges();
  LogInfo(worker.Describe(), " at ", request.address(), " holds lease ", worker.lease);

  v1::RegisterResponse response;
  response.set_lease_epoch(worker.lease);
  response.set_lease_seconds(lease_seconds_);
  response.set_heartbeat_interval_seconds(lease_seconds_ / kHeartbeatsPerLease);
  return response;
}

absl::Status WorkerPool::Heartbeat(int64_t lease) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(lease);
  if (found == members_.end()) return NoSuchLease(lease);
  found->second.since_heartbeat.Lap();
  return absl::OkStatus();
}

absl::Status WorkerPool::Attach(int64_t lease, std::shared_ptr<CommandStream> stream) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(lease);
  if (found == members_.end()) return NoSuchLease(lease);
  if (found->second.stream != nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("lease ", lease, " already has a stream"));
  }
  found->second.stream = std::move(stream);
  v1::WorkerCommand command;
  *command.mutable_load_run() = load_;
  SendTo(found->second, std::move(command));
  return absl::OkStatus();
}

void WorkerPool::Deliver(int64_t lease, v1::WorkerEvent event) {
  const std::lock_guard lock(mutex_);
  if (event.has_failure()) return Remove(lease, event.failure());
  const auto found = members_.find(lease);
  if (found != members_.end()) on_news_({found->second.worker, std::move(event)});
}

void WorkerPool::Disconnect(int64_t lease) {
  const std::lock_guard lock(mutex_);
  Remove(lease, Loss("its connection closed"));
}

void WorkerPool::Send(int64_t lease, v1::WorkerCommand command) {
  const std::lock_guard lock(mutex_);
  const auto found = members_.find(lease);
  if (found != members_.end()) SendTo(found->second, std::move(command));
}

void WorkerPool::ExpireLeases() {
  const std::lock_guard lock(mutex_);
  std::vector<int64_t> expired;
  for (const auto& [lease, member] : members_) {
    if (member.since_heartbeat.seconds() > lease_seconds_) expired.push_back(lease);
  }
  for (const int64_t lease : expired) {
    Remove(lease, Loss(absl::StrCat("it sent no heartbeat for ", lease_seconds_, " s")));
  }
}

bool WorkerPool::Has(v1::WorkerRole role) const {
  const std::lock_guard lock(mutex_);
  return Count(role) > 0;
}

bool WorkerPool::HasEverHad(v1::WorkerRole role) const {
  const std::lock_guard lock(mutex_);
  return roles_seen_.contains(role);
}

void WorkerPool::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& [lease, member] : members_) {
    if (member.stream != nullptr) member.stream->Close(absl::OkStatus());
  }
  members_.clear();
}

int64_t WorkerPool::Count(v1::WorkerRole role) const {
  return std::ranges::count(members_, role,
                            [](const auto& entry) { return entry.second.worker.role; });
}

void WorkerPool::SendTo(const Member& member, v1::WorkerCommand command) const {
  command.set_run_id(load_.spec().name());
  command.set_lease_epoch(member.worker.lease);
  if (member.stream != nullptr) member.stream->Send(std::move(command));
}

void WorkerPool::Remove(int64_t lease, v1::WorkerFailure why) {
  const auto node = members_.extract(lease);
  if (node.empty()) return;
  if (node.mapped().stream != nullptr) {
    node.mapped().stream->Close(WithContext(absl::AbortedError(why.message()), "the lease ended"));
  }
  workers_lost_.Increment();
  UpdateGauges();
  WorkerNews news{node.mapped().worker};
  *news.event.mutable_failure() = std::move(why);
  on_news_(std::move(news));
}

void WorkerPool::UpdateGauges() {
  trainers_.Set(Count(v1::WORKER_ROLE_TRAINER));
  rollout_servers_.Set(Count(v1::WORKER_ROLE_ROLLOUT));
}

}  // namespace hone
