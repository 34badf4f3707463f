// The workers that an attempt has, and how long it has gone without one that it needs.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/stopwatch.h"
#include "services/orchestrator/runs/attempt.h"

namespace hone {

v1::RunError Blame(const Worker& worker, std::string_view what);

class Roster {
 public:
  // `loss` is what ended the attempt before, if a worker did.
  Roster(const RunOptions& options, bool samples, const std::optional<v1::RunError>& loss);

  void Add(const Worker& worker);
  void Remove(const Worker& worker, v1::RunError why);
  void Drain(int64_t server) { draining_.insert(server); }
  const std::set<int64_t>& draining() const { return draining_; }
  const Worker& at(int64_t lease) const { return workers_.at(lease); }
  bool Has(int64_t lease) const { return workers_.contains(lease); }

  bool LacksTrainer() const { return trainer_.needed && trainer_.count == 0; }
  bool LacksServer() const { return servers_.needed && servers_.count == 0; }
  // Why the run should stop waiting. `awaited_trainer` is the crew's.
  std::optional<v1::RunError> Overdue(absl::FunctionRef<std::string()> awaited_trainer) const;
  std::vector<std::string> Names() const;

 private:
  struct Role {
    const char* noun;
    bool needed;
    std::optional<v1::RunError> loss;  // the latest
    int64_t count = 0;
    Stopwatch since_loss;
  };

  const RunOptions& options_;
  Role trainer_, servers_;
  std::map<int64_t, Worker> workers_;
  std::set<int64_t> draining_;
};

}  // namespace hone
