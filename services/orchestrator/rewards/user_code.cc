#include "services/orchestrator/rewards/user_code.h"

#include "absl/memory/memory.h"
#include "common/base/status.h"
#include "services/orchestrator/rewards/code_environments.h"
#include "services/orchestrator/rewards/code_judge.h"

namespace hone {

absl::StatusOr<std::unique_ptr<UserCode>> UserCode::Start(const v1::RunSpec& spec, Warn warn) {
  auto code = absl::WrapUnique(new UserCode);
  HONE_ASSIGN_OR_RETURN(code->hosts_,
                        CodeHosts::Start(spec, /*foreground=*/false, std::move(warn)));
  code->judge_ = std::make_unique<CodeJudge>(*code->hosts_);
  code->environments_ = std::make_unique<CodeEnvironments>(*code->hosts_);
  return code;
}

UserCode::UserCode() = default;

UserCode::~UserCode() {
  if (hosts_ != nullptr) hosts_->Stop();
}

const std::map<std::string, std::string>& UserCode::fingerprints() const {
  return hosts_->fingerprints();
}

}  // namespace hone
