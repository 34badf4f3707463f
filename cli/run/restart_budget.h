// How many more times `hone run` may start a service again.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace hone {

class RestartBudget {
 public:
  explicit RestartBudget(int most) : most_(most) {}

  // `step` is the run's last. Returns words such as "restart 2 of 10", or why there is none.
  absl::StatusOr<std::string> Spend(const std::string& service, int64_t step);

 private:
  struct Streak {
    int64_t step = 0;
    int restarts = 0;
  };

  const int most_;
  int spent_ = 0;
  std::map<std::string, Streak> streaks_;
};

}  // namespace hone
