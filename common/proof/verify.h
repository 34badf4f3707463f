// Works out again all that can be of a run's proof.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace hone {

struct ProofCheck {
  enum class Outcome { kPassed, kFailed, kSkipped };

  std::string name;
  Outcome outcome = Outcome::kPassed;
  std::string detail;
};

// `check` gives what it found. Unimplemented skips it. Any other error, or JSON of another shape
// than it expects, fails it.
ProofCheck RunProofCheck(std::string name, absl::FunctionRef<absl::StatusOr<std::string>()> check);

struct VerifyRequest {
  std::filesystem::path run;
  std::vector<std::filesystem::path> data;  // the files of one set, or none
  std::filesystem::path contract;           // may be empty
};

// An error is for the request itself. Whatever is wrong in the run's files is a failed check.
absl::StatusOr<std::vector<ProofCheck>> VerifyRun(const VerifyRequest& request);

}  // namespace hone
