// How the pool lends workers to runs, and passes messages between the two.
#include <algorithm>

#include "common/service/log.h"
#include "services/orchestrator/workers/worker_pool.h"

namespace hone {
namespace {

using Kind = WorkerNews::Kind;

// A worker of the first release names no attempt.
bool IsAbout(const v1::WorkerEvent& event, const RunKey& run) {
  return (!event.has_run_id() || event.run_id() == run.id) &&
         (!event.has_attempt() || event.attempt() == run.attempt);
}

}  // namespace

std::unique_ptr<WorkerPool::Crew> WorkerPool::Enlist(Tenant tenant) {
  const std::lock_guard lock(mutex_);
  const int64_t number = tenant.number;
  tenant.load.set_tenants(tenant.needs.key ? options_.tenants : 1);
  placement_.AddRun(number, tenant.needs);
  tenants_.emplace(number, std::move(tenant));
  Rebalance();
  return std::make_unique<Crew>(*this, number);
}

WorkerPool::Crew::~Crew() {
  const std::lock_guard lock(pool_.mutex_);
  const auto tenant = pool_.tenants_.extract(number_);
  for (const int64_t lease : pool_.placement_.WorkersOf(number_)) {
    pool_.Unload(lease, tenant.mapped());
  }
  pool_.placement_.RemoveRun(number_);
  pool_.Rebalance();
}

void WorkerPool::Crew::Send(int64_t lease, v1::WorkerCommand command) {
  const std::lock_guard lock(pool_.mutex_);
  if (!pool_.placement_.Has(number_, lease)) return;
  pool_.SendTo(pool_.members_.at(lease), pool_.tenants_.at(number_), std::move(command));
}

void WorkerPool::Crew::Release(int64_t lease) {
  const std::lock_guard lock(pool_.mutex_);
  if (!pool_.placement_.Has(number_, lease)) return;
  pool_.Unload(lease, pool_.tenants_.at(number_));
  pool_.placement_.Bar(number_, lease);
  pool_.Rebalance();
}

void WorkerPool::Crew::NeedNoServers() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.placement_.NeedNoServers(number_);
  pool_.Rebalance();
}

void WorkerPool::Route(Member& member, v1::WorkerEvent event) {
  const Worker worker = member.worker;
  if (event.has_draining()) {
    LogInfo(worker.Describe(), " is draining");
    member.draining = true;
    placement_.Drain(worker.lease);
    for (const int64_t run : placement_.RunsOn(worker.lease)) {
      tenants_.at(run).on_news({Kind::kEvent, worker, event});
    }
    return Rebalance();
  }
  const auto answered = [&](const Unanswered& command) { return IsAbout(event, command.run); };
  if (event.has_failure()) {
    std::erase_if(member.unanswered, answered);
  } else if (!event.has_checkpoint_saved()) {
    const auto found = std::ranges::find_if(member.unanswered, answered);
    if (found != member.unanswered.end()) member.unanswered.erase(found);
  }
  const std::set<int64_t>& runs = placement_.RunsOn(worker.lease);
  const auto found =
      std::ranges::find_if(runs, [&](int64_t run) { return IsAbout(event, tenants_.at(run).key); });
  if (found == runs.end()) return;
  const Tenant& tenant = tenants_.at(*found);
  if (!event.has_failure()) return tenant.on_news({Kind::kEvent, worker, std::move(event)});
  placement_.Bar(tenant.number, worker.lease);
  tenant.on_news({Kind::kLost, worker, std::move(event), /*suspected=*/true});
  Rebalance();
}

void WorkerPool::TellOfLoss(const Member& member, const v1::WorkerFailure& why) {
  const std::set<int64_t>& runs = placement_.RunsOn(member.worker.lease);
  const std::optional<int64_t> sibling = placement_.Sibling(member.worker.lease);
  for (const int64_t run : runs) {
    const Tenant& tenant = tenants_.at(run);
    WorkerNews news = {Kind::kLost, member.worker};
    const bool at_work = member.unanswered.empty() || member.unanswered.front().run == tenant.key;
    news.suspected = !member.draining && (at_work || (sibling && placement_.Has(run, *sibling)));
    news.shared = runs.size() > 1;
    *news.event.mutable_failure() = why;
    if (news.shared) news.event.mutable_failure()->clear_bad_input();
    tenant.on_news(std::move(news));
  }
}

void WorkerPool::SendTo(Member& member, const Tenant& tenant, v1::WorkerCommand command) {
  command.set_run_id(tenant.key.id);
  command.set_attempt(tenant.key.attempt);
  command.set_lease_epoch(member.worker.lease);
  if (member.worker.trains() && !command.has_unload_run() && !command.has_save_checkpoint()) {
    member.unanswered.push_back({tenant.key});
  }
  member.stream->Send(std::move(command));
}

void WorkerPool::Unload(int64_t lease, const Tenant& tenant) {
  v1::WorkerCommand command;
  command.mutable_unload_run();
  SendTo(members_.at(lease), tenant, std::move(command));
}

void WorkerPool::Rebalance() {
  for (const Placement::Move& move : placement_.Rebalance()) {
    const Tenant& tenant = tenants_.at(move.run);
    Member& member = members_.at(move.worker);
    if (move.joins) {
      v1::WorkerCommand command;
      *command.mutable_load_run() = tenant.load;
      SendTo(member, tenant, std::move(command));
    } else {
      Unload(move.worker, tenant);
    }
    tenant.on_news({move.joins ? Kind::kJoined : Kind::kReleased, member.worker});
  }
  std::vector<int64_t> drained;
  for (const auto& [lease, member] : members_) {
    if (member.draining && placement_.RunsOn(lease).empty()) drained.push_back(lease);
  }
  for (const int64_t lease : drained) {
    LogInfo(members_.at(lease).worker.Describe(), " has left");
    Remove(lease, absl::OkStatus());
  }
}

}  // namespace hone
