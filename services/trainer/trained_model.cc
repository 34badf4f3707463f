#include "services/trainer/trained_model.h"

#include "common/base/status.h"
#include "common/weights/hugging_face.h"

namespace hone {

absl::StatusOr<TrainedModel> TrainedModel::Load(const BaseModel& base, const v1::RunSpec& spec,
                                                WorkerHost& host) {
  TrainedModel model;
  Parameters& parameters = model.parameters;
  if (spec.model().optimization_dtype() == v1::STORAGE_DTYPE_BFLOAT16)
    parameters.master_type = at::kBFloat16;
  if (!base.lora) {
    const auto turn = host.TakeTurn(base.backend);
    HONE_ASSIGN_OR_RETURN(model.decoder,
                          Decoder::Load(base.config, {base.backend, base.source, &parameters}));
    return model;
  }
  HONE_ASSIGN_OR_RETURN(auto frozen, host.Frozen(base));
  HONE_ASSIGN_OR_RETURN(const TensorSource start, OpenStartingAdapter(base, spec));
  HONE_ASSIGN_OR_RETURN(AdaptedModel adapted,
                        LoadAdapted(std::move(frozen), base.source, *base.lora,
                                    {base.backend, start, &parameters}, StackSide::kBelow));
  model.decoder = std::move(adapted.decoder);
  model.adapter = std::move(adapted.adapter);
  if (!base.lora->dora || !spec.model().lora().adapter_path().empty()) return model;
  model.adapter->ResetMagnitudes();
  for (const std::string& module : base.lora->adapted) {
    parameters.masters.at(MagnitudeName(module)).copy_(parameters.values.at(MagnitudeName(module)));
  }
  model.AdoptMasters();
  return model;
}

void TrainedModel::AdoptMasters() const {
  for (const FlatParameters& layer : parameters.layers) layer.value.copy_(layer.master);
  if (adapter) adapter->Refresh();
}

}  // namespace hone
