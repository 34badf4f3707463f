// Hashes of a run's data files, to tell later whether they changed.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// A file's SHA-256 in hex, by the setting that names the file.
using Fingerprints = std::map<std::string, std::string>;

absl::StatusOr<Fingerprints> FingerprintData(const v1::RunSpec& spec);

}  // namespace hone
