// Runs a spec's rewards, tools and environments: built in, in Python, or on the user's servers.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/rewards/environments.h"
#include "services/orchestrator/rewards/judge.h"

namespace hone {

class CodeHosts;

class UserCode {
 public:
  // Takes each new kind of failure once, with its traceback. It is called on any thread.
  using Warn = std::function<void(std::string)>;

  // Imports all that the resolved spec names, the loss too, and reaches each server. What fails
  // there is bad input. A spec with no code starts no process or thread.
  static absl::StatusOr<std::unique_ptr<UserCode>> Start(const v1::RunSpec& spec, Warn warn);
  // Once it returns, no callback runs and no process is left. Never call it from a callback.
  ~UserCode();

  // These take the rewards and environments of that spec, or copies of them.
  Judge& judge() { return *judge_; }
  Environments& environments() { return *environments_; }

  // A hash of the user's source files for each key with code, such as "rewards[1].import_path".
  const std::map<std::string, std::string>& fingerprints() const;

 private:
  UserCode();

  std::unique_ptr<CodeHosts> hosts_;
  std::unique_ptr<Judge> judge_;
  std::unique_ptr<Environments> environments_;
};

}  // namespace hone
