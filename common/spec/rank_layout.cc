#include "common/spec/rank_layout.h"

#include <algorithm>

#include "common/spec/rules.h"

namespace hone {

int Replicas(const v1::ParallelSpec& layout, int ranks) {
  if (layout.has_dp_replicate()) return layout.dp_replicate();
  return Compresses(layout) ? std::max(1, ranks / std::max(1, layout.cp())) : 1;
}

absl::Status CheckLayout(const v1::ParallelSpec& layout, int ranks, std::string_view ranks_name) {
  Rules rules;
  const auto divides = [&](std::string_view key, int value) {
    rules.Require(value > 0 && ranks % value == 0, key, " (", value, ") must divide ", ranks_name,
                  " (", ranks, ")");
  };
  const int replicas = Replicas(layout, ranks);
  divides("parallel.cp", layout.cp());
  divides("parallel.dp_replicate", replicas);
  rules.Require(!Compresses(layout) || replicas > 1,
                "parallel.compression acts between replicas, but parallel.dp_replicate is 1 with ",
                ranks_name, " ", ranks, "; use more ranks, or remove it");
  return rules.status();
}

}  // namespace hone
