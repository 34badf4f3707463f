// A reward's RE2 pattern, in which `{answer}` and `{column}` stand for a row's values.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "re2/re2.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

// Errors read on from the reward's key.
class RowPattern {
 public:
  static absl::StatusOr<RowPattern> Create(const std::string& pattern);

  absl::Status Check(const Reference& reference) const;
  absl::StatusOr<std::shared_ptr<const RE2>> For(const Reference& reference) const;
  int groups() const { return unfilled_->NumberOfCapturingGroups(); }

 private:
  std::shared_ptr<const RE2> unfilled_;
  std::vector<std::string> required_;
};

// Refuses a row with no answer that text could be compared with.
absl::Status RequireAnswer(const Reference& reference);

}  // namespace hone
