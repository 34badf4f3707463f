// A rank's slices of tensors, as they are stored, and read from what any number of ranks stored.
#pragma once

#include "common/artifacts/checkpoint_reader.h"
#include "common/model/parameters.h"
#include "common/model/tensor_slice.h"

namespace hone {

// Live views, under their names in the file. The first rank stores those that all ranks have.
NamedTensors StoredPieces(const NamedSlices& slices, bool first_rank);

enum class Landing : uint8_t { kOverwrite, kAdd };

// From the files whose paths start with `prefix`. `place`, from 0 to 1, is where the slices lie
// among those of all ranks; files far from it are opened only if the others lack something.
absl::Status ReadSlices(CheckpointReader& checkpoint, std::string_view prefix,
                        const NamedSlices& slices, double place, Landing landing);

}  // namespace hone
