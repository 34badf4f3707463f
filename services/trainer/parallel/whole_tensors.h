// Brings sharded tensors whole to the first of the ranks that hold them, a few at a time.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/collectives/communicator.h"
#include "common/model/parameters.h"
#include "common/model/tensor_slice.h"

namespace hone {

// Every call, the constructor too, is collective over `shards`, which must outlive it. The slices
// are live, so one of these serves many steps.
class WholeTensors {
 public:
  WholeTensors(NamedSlices slices, Communicator& shards);

  const NamedSlices& slices() const { return slices_; }

  // Empty on all ranks but the first. A tensor that it holds whole is a live view, wherever that
  // is; any other is a copy on the group's device.
  NamedTensors Gather(std::span<const std::string> names) const;

  // The first rank runs `read`, which may ask for any tensors in any order, and returns its status.
  // The others supply them until it ends.
  absl::Status Serve(absl::FunctionRef<absl::Status(const TensorSource&)> read) const;

 private:
  NamedSlices slices_;
  Communicator& shards_;
  std::map<std::string, std::vector<int64_t>> counts_;  // of each rank's values
};

}  // namespace hone
