#include "services/rollout/weight_updates.h"

#include "common/base/status.h"
#include "common/model/adapted_model.h"

namespace hone {

absl::StatusOr<ServedWeights> WeightUpdates::Load(const TensorSource& source,
                                                  const v1::WeightVersion& version) {
  if (!base_.lora) {
    HONE_ASSIGN_OR_RETURN(served_.decoder,
                          Decoder::Load(base_.config, {base_.backend, base_.Completed(source)}));
  } else if (!replaceable_.empty()) {
    HONE_RETURN_IF_ERROR(Overwrite(source));
  } else {
    NamedTensors tensors;
    const WeightLoader loader = {base_.backend, source, /*trainable=*/nullptr,
                                 base_.backend.device.is_cpu() ? nullptr : &tensors};
    HONE_ASSIGN_OR_RETURN(AdaptedModel model, LoadAdapted(frozen_, base_.source, *base_.lora,
                                                          loader, StackSide::kAbove));
    served_ = {std::move(model.decoder), std::move(model.adapter)};
    replaceable_ = std::move(tensors);
  }
  // The source's memory may be the trainer's to use again once the caller drops it.
  QueuedWork(base_.backend.device).Await();
  served_.version = version;
  return served_;
}

absl::Status WeightUpdates::Overwrite(const TensorSource& source) const {
  std::vector<Tensor> from;
  std::vector<Tensor> to;
  for (const auto& [name, tensor] : replaceable_) {
    HONE_ASSIGN_OR_RETURN(from.emplace_back(), source(name, tensor.sizes()));
    to.push_back(tensor);
  }
  at::_foreach_copy_(to, from);
  served_.adapter->Refresh();
  return absl::OkStatus();
}

}  // namespace hone
