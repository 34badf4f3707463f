// The Python that loads a run's result.
#pragma once

#include <string>

#include "hone/v1/spec.pb.h"

namespace hone {

// Whole lines, which name the base and the result's folder as given.
std::string HowToLoad(const v1::RunSpec& spec, const std::string& base, const std::string& result,
                      std::string_view indent);

}  // namespace hone
