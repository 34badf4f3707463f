#include "common/hub/stored_form.h"

#include <algorithm>

#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"

namespace hone {
namespace {

absl::StatusOr<std::vector<int64_t>> Fp8Block(const Json& quantization) {
  const Json block = quantization.value("weight_block_size", Json::array({128, 128}));
  const auto is_side = [](const Json& side) { return side.is_number_integer() && side > 0; };
  if (block.is_array() && block.size() == 2 && std::ranges::all_of(block, is_side)) {
    return block.get<std::vector<int64_t>>();
  }
  return BadInput("quantization_config: hone reads fp8 with a weight_block_size such as ",
                  "[128, 128]; use the model's 16-bit release");
}

absl::StatusOr<bool> IsStoredInNf4(const Json& quantization) {
  if (quantization.empty()) return false;
  ConfigFields fields(quantization);
  const bool four_bits = fields.Flag("load_in_4bit", false);
  const bool eight_bits = fields.Flag("load_in_8bit", false);
  // As in transformers, either flag stands for the method, and the type defaults to fp4.
  const std::string method =
      fields.Text("quant_method", four_bits || eight_bits ? "bitsandbytes" : "");
  const std::string type = fields.Text("bnb_4bit_quant_type", "fp4");
  HONE_RETURN_IF_ERROR(WithContext(fields.status(), "quantization_config"));
  const bool bitsandbytes = method == "bitsandbytes";
  if (bitsandbytes && four_bits && type == "nf4") return true;
  const std::string found = !bitsandbytes ? absl::StrCat("quant_method is ", Quoted(method))
                            : four_bits   ? absl::StrCat("bnb_4bit_quant_type is ", Quoted(type))
                            : eight_bits  ? "load_in_8bit is set"
                                          : "load_in_4bit is not set";
  return BadInput(
      "quantization_config: ", found,
      ", and the only quantized checkpoints that hone reads are bitsandbytes' nf4 and block fp8; ",
      "use the model's 16-bit release, which model.quantization=nf4 holds in 4 bits");
}

}  // namespace

absl::Status ReadStoredForm(const Json& quantization, ModelConfig& config) {
  if (Member(quantization, "quant_method") == "fp8") {
    HONE_ASSIGN_OR_RETURN(config.fp8_block, Fp8Block(quantization));
  } else {
    HONE_ASSIGN_OR_RETURN(config.nf4, IsStoredInNf4(quantization));
  }
  return absl::OkStatus();
}

}  // namespace hone
