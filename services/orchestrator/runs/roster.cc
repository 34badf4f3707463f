#include "services/orchestrator/runs/roster.h"

namespace hone {

v1::RunError Blame(const Worker& worker, std::string_view what) {
  v1::RunError error;
  error.set_message(absl::StrCat(worker.Describe(), " ", what));
  error.set_worker(worker.name);
  return error;
}

Roster::Roster(const RunOptions& options, bool samples, const std::optional<v1::RunError>& loss)
    : options_(options),
      trainer_{"trainer", !options.evaluate, loss},
      servers_{"rollout server", samples, loss} {}

void Roster::Add(const Worker& worker) {
  workers_.emplace(worker.lease, worker);
  ++(worker.trains() ? trainer_ : servers_).count;
}

void Roster::Remove(const Worker& worker, v1::RunError why) {
  Role& role = worker.trains() ? trainer_ : servers_;
  const int64_t lease = worker.lease;
  draining_.erase(lease);
  role.count -= workers_.erase(lease);
  role.loss = std::move(why);
  role.since_loss.Lap();
}

std::optional<v1::RunError> Roster::Overdue(
    absl::FunctionRef<std::string()> awaited_trainer) const {
  if (options_.submitted) return std::nullopt;
  for (const Role* role : {&trainer_, &servers_}) {
    if (!role->needed || role->count > 0) continue;
    const double patience = role->loss ? options_.rejoin_seconds : options_.join_seconds;
    // Servers join only once there is a trainer.
    if (role->since_loss.seconds() < patience) return std::nullopt;
    v1::RunError error = role->loss.value_or(v1::RunError());
    if (patience > 0 || !role->loss) {
      absl::StrAppend(error.mutable_message(), role->loss ? ", and no " : "no ", role->noun,
                      " registered within ", patience, " s");
      if (const std::string awaited = role == &trainer_ ? awaited_trainer() : ""; !awaited.empty())
        absl::StrAppend(error.mutable_message(), "; the run waited for ", awaited);
    }
    return error;
  }
  return std::nullopt;
}

std::vector<std::string> Roster::Names() const {
  std::vector<std::string> names;
  for (const auto& [lease, worker] : workers_) names.push_back(worker.name);
  return names;
}

}  // namespace hone
