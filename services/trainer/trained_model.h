// The model that a trainer computes with, and its trained weights.
#pragma once

#include <memory>

#include "common/model/adapted_model.h"
#include "common/weights/worker_host.h"

namespace hone {

struct TrainedModel {
  Parameters parameters;
  std::shared_ptr<const Decoder> decoder;
  std::shared_ptr<const Adapter> adapter;  // null when all weights are trained

  // The weights that a run starts from.
  static absl::StatusOr<TrainedModel> Load(const BaseModel& base, const v1::RunSpec& spec,
                                           WorkerHost& host);

  // Call it after writing to the master weights.
  void AdoptMasters() const;
};

}  // namespace hone
