// Where each of a spec's rewards and environments runs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/python/code_host.h"
#include "common/python/manifest.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/rewards/failure_log.h"

namespace hone {

// Rewards that name the same code and kwargs share one.
struct HostedCode {
  CodeHost* host = nullptr;
  v1::Callee callee;
  CodeTraits traits;
  std::unique_ptr<FailureLog> failures;
};

class CodeHosts {
 public:
  using Warn = std::function<void(std::string)>;

  // With `foreground` there is one process at the terminal, no timeout and no giving up.
  static absl::StatusOr<std::unique_ptr<CodeHosts>> Start(const v1::RunSpec& spec, bool foreground,
                                                          Warn warn);

  // Null if it has no code, or is not of that spec.
  const HostedCode* Find(const v1::RewardSpec& reward) const;
  const HostedCode* Find(const v1::EnvironmentSpec& environment) const;
  v1::Callee Callee(const HostedCode& code, double timeout_seconds) const;

  // A group takes `attempts` tickets of it.
  std::unique_ptr<FailureLog> NewFailureLog(int attempts) const;
  const std::map<std::string, std::string>& fingerprints() const { return fingerprints_; }

  // Once it returns, no callback runs.
  void Stop();

 private:
  // What one pool is to run.
  struct Plan {
    std::vector<PythonCode> code;
    std::map<std::string, std::string> ids;  // by key
    int max_workers = 1;
  };

  absl::Status AddRewards(const google::protobuf::RepeatedPtrField<v1::RewardSpec>& rewards,
                          const std::string& list_key, Plan& plan);
  absl::Status AddEnvironment(const v1::EnvironmentSpec& environment, const std::string& key,
                              int group_size, Plan& plan);
  absl::Status Add(const std::string& id, PythonCode code, const std::string& address, int attempts,
                   Plan& plan);
  absl::Status StartPools(const v1::RunSpec& spec, const std::vector<Plan>& plans);

  bool foreground_ = false;
  Warn warn_;
  int64_t first_groups_ = 0;
  std::map<std::string, HostedCode> code_;  // by id
  std::map<std::string, std::string> fingerprints_;
  std::vector<std::unique_ptr<CodeHost>> hosts_;
};

}  // namespace hone
