// A team's own demands of a run, from a YAML file. docs/proof.md has the format.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/hub/safetensors_header.h"
#include "common/proof/verify.h"

namespace hone {

struct Contract {
  struct Demand {
    std::string key;  // dotted, in the manifest
    std::vector<std::string> one_of;
    std::optional<double> at_least;
    std::optional<double> at_most;
  };

  static absl::StatusOr<Contract> Read(const std::filesystem::path& file);
  // `adapter` is null if the run has none. A key that the manifest lacks is an error.
  absl::StatusOr<std::vector<ProofCheck>> Check(const Json& manifest,
                                                const TensorIndex* adapter) const;

  std::vector<Demand> demands;
  std::vector<std::string> kinds;                                  // that the adapter must train
  std::map<std::string, std::vector<std::string>> target_modules;  // by kind
};

}  // namespace hone
