// Takes a run folder back to the checkpoint that the run goes on from.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/artifacts/checkpoint.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct Rewound {
  RunPosition position;
  std::filesystem::path checkpoint;  // empty if there is none, and the run starts over
  std::vector<std::string> warnings;
  bool rebatched = false;  // the steps so far took another number of rows
};

// It applies the `ckpt.skip_*` keys. Later checkpoints, rollouts and results get names that end in
// .old-N, and nothing is deleted. The trace is left for TraceWriter to cut.
absl::StatusOr<Rewound> Rewind(const v1::RunSpec& spec, const Fingerprints& inputs);

}  // namespace hone
