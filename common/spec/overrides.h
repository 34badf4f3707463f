// One `dotted.key=value` from the command line.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/spec/yaml_reader.h"
#include "hone/v1/spec.pb.h"

namespace hone {

absl::Status ApplyOverride(const std::string& argument, KeyOrigins& origins, v1::RunSpec& spec);

}  // namespace hone
