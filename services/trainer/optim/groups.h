// Which method and rate each trained tensor gets, and which neighbours are updated as one.
#pragma once

#include <vector>

#include "common/model/parameters.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/optim/stretch.h"

namespace hone {

struct TensorGroup {
  v1::OptimizerType type;           // never the paged one, which differs only in where it lives
  double rate = 1;                  // as a multiple of optim.lr
  std::vector<FlatTensor> tensors;  // with offsets into `weights`. Muon and Adafactor take one.
  Stretch weights;  // this rank's part, with no state; the tensors may reach past it
  // Set for one sharded tensor that its update needs whole: how much of it each rank has.
  std::vector<int64_t> counts;
};

// `parts` is the number of ranks that shard the layer, or 0 if it is not sharded. Every rank gets
// the same groups, and rounds each weight as one rank alone would.
std::vector<TensorGroup> GroupTensors(const v1::RunSpec& spec, const FlatParameters& layer,
                                      int parts);

inline int64_t SizeOf(const FlatTensor& tensor) { return c10::multiply_integers(tensor.shape); }

}  // namespace hone
