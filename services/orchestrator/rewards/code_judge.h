// The Judge of built-in rewards and of the user's.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "services/orchestrator/rewards/code_hosts.h"
#include "services/orchestrator/rewards/judge.h"

namespace hone {

class CodeJudge : public Judge {
 public:
  // Stop `hosts` before destroying this.
  explicit CodeJudge(const CodeHosts& hosts) : hosts_(hosts) {}

  void Evaluate(const Rewards& rewards, ScoreJob job, Done done) override;

 private:
  FailureLog& UnscoredLog(const Rewards& rewards);

  const CodeHosts& hosts_;
  std::mutex mutex_;
  // Of the completions to which none of a list's rewards applied, by its first key.
  std::map<std::string, std::unique_ptr<FailureLog>> unscored_;
};

}  // namespace hone
