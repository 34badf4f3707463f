#include "common/weights/merge.h"

#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/hub/stored_names.h"
#include "common/model/expert_lora.h"

namespace hone {

TensorSource Merged(const BaseModel& base, TensorSource trained) {
  if (!base.lora) return base.Completed(std::move(trained));
  return [&base, trained = std::move(trained), replaced = base.lora->Replaced(base.config)](
             const std::string& name, at::IntArrayRef shape) -> absl::StatusOr<Tensor> {
    if (replaced.contains(name)) return trained(replaced.at(name), shape);
    const AdapterLayout& lora = *base.lora;
    const std::string module(absl::StripSuffix(name, ".weight"));
    HONE_ASSIGN_OR_RETURN(Tensor weight, base.source(name, shape));
    const auto plain = [](const Tensor& x) { return x.to(at::kCPU, at::kFloat); };
    if (HoldsExperts(name) && lora.adapted.contains(name.substr(0, name.rfind('.')))) {
      const std::array<Stack, 2> stacks = ExpertLoraStacks(name, shape, lora.rank);
      HONE_ASSIGN_OR_RETURN(const Tensor a, trained(stacks[0].parts[0].name, stacks[0].Shape()));
      HONE_ASSIGN_OR_RETURN(const Tensor b, trained(stacks[1].parts[0].name, stacks[1].Shape()));
      return at::baddbmm(plain(weight), ExpertLora::ByExpert(plain(b), lora.rank),
                         plain(a).unflatten(0, {-1, lora.rank}), 1, lora.scale());
    }
    if (!lora.adapted.contains(module)) return weight;

    HONE_ASSIGN_OR_RETURN(const Tensor a,
                          trained(LoraTensorName(module, 'A'), {lora.rank, shape[1]}));
    HONE_ASSIGN_OR_RETURN(const Tensor b,
                          trained(LoraTensorName(module, 'B'), {shape[0], lora.rank}));
    weight = at::addmm(plain(weight), plain(b), plain(a), 1, lora.scale());
    if (!lora.dora) return weight;
    HONE_ASSIGN_OR_RETURN(const Tensor magnitude, trained(MagnitudeName(module), {shape[0]}));
    return weight.mul_((plain(magnitude) / weight.norm(2, 1).clamp_min(1e-12)).unsqueeze(1));
  };
}

}  // namespace hone
