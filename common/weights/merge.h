// The weights of a trained model, with any adapter merged in.
#pragma once

#include "common/weights/base_model.h"

namespace hone {

// Works out one tensor at a time, in fp32 on the CPU. `trained` gives those of base.Trained(), and
// `base` must outlive the result. An NF4 base is merged as the values that it computed with.
TensorSource Merged(const BaseModel& base, TensorSource trained);

}  // namespace hone
