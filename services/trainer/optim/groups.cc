#include "services/trainer/optim/groups.h"

#include "absl/strings/match.h"
#include "common/base/random.h"
#include "common/kernels/adamw_factors.h"

namespace hone {
namespace {

// As in bitsandbytes: smaller tensors, such as norms, save little and are sensitive.
constexpr int64_t kLeast8BitWeights = 4096;

bool IsEmbeddingOrHead(const FlatTensor& tensor) {
  return tensor.name.ends_with("embed_tokens.weight") || tensor.name.ends_with("lm_head.weight");
}

v1::OptimizerType TypeFor(const v1::OptimSpec& optim, const FlatTensor& tensor) {
  const auto or_adamw = [](bool suits, v1::OptimizerType type) {
    return suits ? type : v1::OPTIMIZER_TYPE_ADAMW;
  };
  switch (optim.type()) {
    case v1::OPTIMIZER_TYPE_ADAMW_8BIT:
    case v1::OPTIMIZER_TYPE_PAGED_ADAMW_8BIT:
      return or_adamw(SizeOf(tensor) >= kLeast8BitWeights, v1::OPTIMIZER_TYPE_ADAMW_8BIT);
    case v1::OPTIMIZER_TYPE_MUON:
      return or_adamw(tensor.shape.size() == 2 && !IsEmbeddingOrHead(tensor), optim.type());
    default:
      return optim.type();
  }
}

double RateFor(const v1::RunSpec& spec, const FlatTensor& tensor) {
  const v1::OptimSpec& optim = spec.optim();
  if (IsEmbeddingOrHead(tensor) && optim.has_embedding_lr() && optim.lr() > 0) {
    return optim.embedding_lr() / optim.lr();
  }
  const v1::LoraSpec& lora = spec.model().lora();
  const bool fast = absl::StrContains(tensor.name, ".lora_B.") || tensor.shape.size() == 1;
  return fast && lora.has_loraplus_lr_ratio() ? lora.loraplus_lr_ratio() : 1;
}

bool NeedsShape(v1::OptimizerType type) {
  return type == v1::OPTIMIZER_TYPE_MUON || type == v1::OPTIMIZER_TYPE_ADAFACTOR;
}

// Where the update of a tensor may stop. Padding is taken along, since kernels want whole vectors,
// but not into a block of 8-bit moments, whose every byte a checkpoint must hold.
int64_t EndOf(const FlatParameters& layer, size_t index, v1::OptimizerType type) {
  const FlatTensor& tensor = layer.tensors[index];
  if (layer.has_frozen_gaps || NeedsShape(type) || type == v1::OPTIMIZER_TYPE_ADAMW_8BIT) {
    return tensor.offset + SizeOf(tensor);
  }
  return index + 1 < layer.tensors.size() ? layer.tensors[index + 1].offset : layer.master.numel();
}

// A tensor's 8-bit blocks start where it does, in whatever group it is.
bool HasRoomForMore(const TensorGroup& group) {
  return !NeedsShape(group.type) &&
         (group.type != v1::OPTIMIZER_TYPE_ADAMW_8BIT || group.weights.size() % kMomentBlock == 0);
}

}  // namespace

std::vector<TensorGroup> GroupTensors(const v1::RunSpec& spec, const FlatParameters& layer) {
  std::vector<TensorGroup> groups;
  Stretch all = {layer.master, layer.grad, layer.value};
  int64_t begin = 0;
  int64_t end = 0;
  for (size_t i = 0; i < layer.tensors.size(); ++i) {
    const FlatTensor& tensor = layer.tensors[i];
    const v1::OptimizerType type = TypeFor(spec.optim(), tensor);
    const double rate = RateFor(spec, tensor);
    if (groups.empty() || groups.back().type != type || groups.back().rate != rate ||
        tensor.offset != end || !HasRoomForMore(groups.back())) {
      groups.push_back({type, rate});
      begin = tensor.offset;
      all.seed = spec.seed();
      for (const char c : tensor.name) all.seed = MixSeed(all.seed, static_cast<uint8_t>(c));
    }
    end = EndOf(layer, i, type);
    groups.back().tensors.push_back({tensor.name, tensor.offset - begin, tensor.shape});
    groups.back().weights = all.Part(begin, end - begin);
  }
  return groups;
}

}  // namespace hone
