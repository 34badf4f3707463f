#include "common/hub/stored_names.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace hone {

TensorIndex WithModelPrefix(TensorIndex index, const ModelConfig& config, std::string_view lead) {
  if (!config.recurrent) return index;
  TensorIndex renamed;
  for (auto& [name, entry] : index) {
    std::string_view rest = name;
    const bool of_text = absl::ConsumePrefix(&rest, lead) && !rest.starts_with(kTowerPrefix) &&
                         absl::ConsumePrefix(&rest, "model.");
    absl::ConsumePrefix(&rest, "language_model.");
    renamed[of_text ? absl::StrCat(lead, config.prefix, rest) : name] = std::move(entry);
  }
  return renamed;
}

bool HoldsExperts(std::string_view name) {
  return name.ends_with(".experts.gate_up_proj") || name.ends_with(".experts.down_proj");
}

std::vector<std::string> ExpertMatrices(std::string_view name, int64_t expert) {
  const std::string at = absl::StrCat(name.substr(0, name.rfind('.') + 1), expert, ".");
  if (name.ends_with("down_proj")) return {at + "down_proj.weight"};
  return {at + "gate_proj.weight", at + "up_proj.weight"};
}

}  // namespace hone
