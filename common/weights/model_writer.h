// Writes a whole model as a folder that is laid out like its base's.
#pragma once

#include "common/artifacts/folder.h"
#include "common/weights/base_model.h"

namespace hone {

struct ModelForm {
  at::ScalarType type = at::kFloat;
  bool sharded = true;
  bool experts_apart = false;
};

// `config` is the base's, but for what training has changed.
absl::Status WriteModel(const BaseModel& base, ModelConfig config, TensorSource tensors,
                        const ModelForm& form, const FileSink& sink);

}  // namespace hone
