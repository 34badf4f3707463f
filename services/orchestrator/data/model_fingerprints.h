// Hashes of the local files that a run's model comes from, to tell later whether they changed.
#pragma once

#include <map>
#include <string>

#include "hone/v1/spec.pb.h"

namespace hone {

// By the setting that names each. Weights are sampled: training changes every tensor, and hashing
// them whole would take as long as loading them. What cannot be read counts as empty.
std::map<std::string, std::string> FingerprintModel(const v1::RunSpec& spec);

}  // namespace hone
