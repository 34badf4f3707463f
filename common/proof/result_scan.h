// What a saved adapter or model holds, read from its files with no tensor library.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "common/base/json.h"
#include "common/hub/safetensors_header.h"

namespace hone {

struct ResultScan {
  TensorIndex index;
  int64_t lora_tensors = 0;
  int64_t elements = 0;
  int64_t nonzeros = 0;
  std::string not_finite;  // the name of a tensor with such a value, if there is one
  // As in value_hash.h, by the trainer's names: experts that are stored apart count as their stack.
  std::map<std::string, uint64_t> hashes;

  uint64_t HashWithout(const std::set<std::string>& untrained) const;
};

// `folder` is a run's adapter/ or model/.
absl::StatusOr<ResultScan> ScanResult(const std::filesystem::path& folder);

// In hex. It refuses anything but a regular file.
absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& file);

}  // namespace hone
