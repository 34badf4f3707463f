// What a spec that arrived over gRPC may read, write, run and dial.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "hone/v1/spec.pb.h"

namespace hone {

inline constexpr char kCatalogIsForced[] =
    "this orchestrator was started with --model-policy catalog, so only its operator can allow "
    "others";

struct Trust {
  std::filesystem::path data_root;  // empty for none
  std::filesystem::path uploads;
  bool allow_code = false;
  bool catalog_only = false;
};

// Turns a submitted spec's paths into absolute ones, and checks it. What is not allowed is
// PermissionDenied, whether or not it exists. Hub ids stay as they are.
absl::Status Confine(v1::RunSpec& spec, const Trust& trust);

// Checks such a spec again, since files may have changed. It ignores `output_dir` and what lies
// under it. Any error is bad input.
absl::Status CheckConfined(const v1::RunSpec& spec, const Trust& trust);

}  // namespace hone
