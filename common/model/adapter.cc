#include "common/model/adapter.h"

#include "common/base/status.h"

namespace hone {
namespace {

// Lists a site's modules, and adds its stack of A and then each B to `stacks`.
AdapterSite PlanSite(const FusedModules& fused, const AdapterConfig& config,
                     std::vector<Stack>& stacks) {
  AdapterSite site = {.rank = config.rank, .scale = config.scale};
  const size_t a = stacks.size();
  stacks.push_back({.columns = fused.columns});
  int64_t output = 0;
  for (const NamedRows& module : fused.modules) {
    if (!config.adapts || config.adapts(module.name)) {
      stacks[a].parts.push_back({LoraTensorName(module.name, 'A'), config.rank});
      stacks.push_back({{{LoraTensorName(module.name, 'B'), module.rows}}, config.rank});
      site.modules.push_back({.first_output = output, .outputs = module.rows});
    }
    output += module.rows;
  }
  return site;
}

}  // namespace

std::string LoraTensorName(const std::string& module, char which) {
  return "base_model.model." + module + ".lora_" + which + ".weight";
}

absl::StatusOr<std::unique_ptr<Adapter>> Adapter::Load(const ModelConfig& model,
                                                       const AdapterConfig& config,
                                                       const WeightLoader& loader) {
  auto adapter = std::make_unique<Adapter>();
  adapter->layers_.resize(model.layers);
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    auto& sites = adapter->layers_[layer];
    const auto fused = LayerModules(model, layer);
    std::vector<Stack> stacks;
    for (size_t i = 0; i < sites.size(); ++i) sites[i] = PlanSite(fused[i], config, stacks);

    HONE_ASSIGN_OR_RETURN(const std::vector<Weight> weights, loader.LoadLayer(stacks));
    auto weight = weights.begin();
    for (AdapterSite& site : sites) {
      const Weight& a = *weight++;
      if (site.modules.empty()) continue;
      const bool plain = loader.backend.kernels->FinishesProjections(config.rank);
      site.a = loader.Project(a);
      if (plain) site.a_value = a.value;
      for (AdapterSite::Module& module : site.modules) {
        if (plain) site.b_values.push_back({module.first_output, weight->value});
        module.b = loader.Project(*weight++);
      }
    }
  }
  return adapter;
}

void Adapter::StackOn(const std::function<const Matrix&(int64_t layer, Site site)>& base,
                      StackSide side) {
  for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
    for (int index = 0; index < kSiteCount; ++index) {
      AdapterSite& site = layers_[layer][index];
      if (!site.a_value.defined()) continue;
      site.stacked = base(layer, static_cast<Site>(index)).Stack(site.a_value.size(0), side);
      if (!site.stacked) continue;
      stacked_from_.push_back(site.a_value);
      stacked_to_.push_back(site.stacked->added_rows);
    }
  }
  Restack();
}

void Adapter::Restack() const {
  if (!stacked_to_.empty()) at::_foreach_copy_(stacked_to_, stacked_from_);
}

}  // namespace hone
