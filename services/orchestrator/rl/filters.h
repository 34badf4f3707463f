// Finds the samples that `advantage.filters` leaves out for what they say.
#pragma once

#include <cstdint>
#include <string_view>

#include "hone/v1/spec.pb.h"
#include "hone/v1/workers.pb.h"

namespace hone {

bool HasFilter(const v1::AdvantageSpec& spec, v1::Filter filter);

// "repetition" or "gibberish", or empty if no filter fires.
std::string_view FilterThatFires(const v1::Trajectory& sampled, const v1::AdvantageSpec& spec,
                                 int64_t vocab);

}  // namespace hone
