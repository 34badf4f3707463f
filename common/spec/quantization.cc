#include "common/spec/quantization.h"

#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {

bool IsNf4(const v1::RunSpec& spec, const ModelConfig& config) {
  return config.nf4 || spec.model().quantization() == v1::QUANTIZATION_NF4;
}

absl::Status CheckQuantization(const v1::RunSpec& spec, const ModelConfig& config) {
  if (!config.nf4) return absl::OkStatus();
  const v1::ModelSpec& model = spec.model();
  const auto refuse = [&](std::string_view problem, std::string_view change) {
    return BadInput(problem, ", and ", Printable(model.name()), " is stored in NF4; ", change,
                    ", or name the model's 16-bit release");
  };
  if (model.quantization() == v1::QUANTIZATION_NONE) {
    return refuse("model.quantization is none", "set it to auto");
  }
  if (!model.has_lora()) {
    return refuse("model.lora is absent, so every weight would be trained", "add `lora: {}`");
  }
  if (model.fp8()) return refuse("model.fp8 needs dense weights", "remove model.fp8");
  return absl::OkStatus();
}

}  // namespace hone
