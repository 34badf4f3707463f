#include "common/spec/optimizer_memory.h"

namespace hone {

bool OffloadsOptimizer(const v1::RunSpec& spec) {
  return spec.optim().cpu_offload() || spec.optim().type() == v1::OPTIMIZER_TYPE_PAGED_ADAMW_8BIT;
}

double OptimizerBytesPerParameter(const v1::RunSpec& spec) {
  const double moment = spec.model().optimization_dtype() == v1::STORAGE_DTYPE_BFLOAT16 ? 2 : 4;
  const v1::LoraSpec& lora = spec.model().lora();
  switch (spec.optim().type()) {
    case v1::OPTIMIZER_TYPE_ADAMW_8BIT:
    case v1::OPTIMIZER_TYPE_PAGED_ADAMW_8BIT:
      return 2 * (1 + 4.0 / 256);
    case v1::OPTIMIZER_TYPE_SGD:
      return spec.optim().momentum() > 0 ? moment : 0;
    case v1::OPTIMIZER_TYPE_LION:
      return moment;
    case v1::OPTIMIZER_TYPE_SIGN_SGD:
      return 0;
    case v1::OPTIMIZER_TYPE_ADAFACTOR:
      // A float for each row and column.
      return spec.model().has_lora() ? 4.0 / lora.rank() : 8.0 / 512;
    case v1::OPTIMIZER_TYPE_MUON:
      // The embedding and the head have two moments, and can be half of a small model.
      if (!spec.model().has_lora()) return 1.5 * moment;
      return lora.modules_to_save().empty() ? moment : 2 * moment;
    default:
      return 2 * moment;
  }
}

double OptimizerDeviceBytesPerParameter(const v1::RunSpec& spec) {
  return OffloadsOptimizer(spec) ? 0 : OptimizerBytesPerParameter(spec);
}

}  // namespace hone
