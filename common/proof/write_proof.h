// Writes a run's manifest, summary and proof, and its model card, once its trace has ended.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/artifacts/run_folder.h"
#include "common/hub/adapter_layout.h"
#include "hone/v1/workers.pb.h"

namespace hone {

// What the run folder does not hold yet.
struct ProofFacts {
  struct DataSet {
    std::string key;  // of its path in the spec
    std::string path;
    std::string sha256;
    int64_t samples = 0;
  };

  ModelConfig model;
  std::optional<AdapterLayout> lora;
  std::vector<DataSet> data;
  v1::WorkerRuntime runtime;
  uint64_t trained_hash = 0;
};

// The manifest comes last, so a folder that has one has them all.
absl::Status WriteProof(const v1::RunSpec& spec, const ProofFacts& facts);

// For a run that goes on, and so outdates them.
void RemoveProof(const RunFolder& folder);

}  // namespace hone
