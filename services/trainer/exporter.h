// The tensor work of `hone export`.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <string>

#include "absl/status/status.h"

namespace hone {

struct ExportRequest {
  std::filesystem::path spec;
  std::string model;              // if set, it replaces the spec's
  std::filesystem::path weights;  // a run's result, or the weights of a checkpoint
  bool merge = false;
  std::string dtype;
  std::filesystem::path out;  // it is written at its PartialPath, which exists
};

// A merge reads sequences of token ids from the lines of `in`, or makes one up, and says on
// `report` how far the written model's log-probs on them are from those of the exact merge.
absl::Status ExportWeights(const ExportRequest& request, std::istream& in, std::ostream& report);

}  // namespace hone
