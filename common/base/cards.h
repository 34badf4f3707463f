// The GPUs that hone knows by name, with their makers' figures.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

struct Card {
  std::string_view name;
  double gib = 0;
  double flops = 0;  // dense bf16, adding in fp32
  double bytes_per_second = 0;
};

// From the least memory to the most.
std::span<const Card> KnownCards();

// By a name that a user typed, in any letter case and spacing. The error lists the known ones.
absl::StatusOr<Card> FindCard(std::string_view name);

// By the name that the driver gives, or null.
const Card* CardOfDevice(std::string_view device);

}  // namespace hone
