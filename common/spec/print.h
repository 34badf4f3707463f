// Prints a RunSpec with all its defaults. Either form loads back to the same settings.
#pragma once

#include <string>

#include "hone/v1/spec.pb.h"

namespace hone {

// Both end with a newline.
std::string SpecToYaml(const v1::RunSpec& spec);
std::string SpecToJson(const v1::RunSpec& spec);

}  // namespace hone
