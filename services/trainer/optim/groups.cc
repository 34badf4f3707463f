#include "services/trainer/optim/groups.h"

#include "absl/strings/match.h"
#include "common/base/random.h"
#include "common/hub/stored_names.h"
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
      return or_adamw(
          (tensor.shape.size() == 2 && !IsEmbeddingOrHead(tensor)) || HoldsExperts(tensor.name),
          optim.type());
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

// Where it lies in a layer that is not sharded.
int64_t PlaceOf(const FlatTensor& tensor) { return tensor.offset - tensor.shift; }

// Where the update of a tensor may stop. Padding is taken along, since kernels want whole vectors,
// but not into a block of 8-bit moments, whose every byte a checkpoint must hold.
int64_t EndOf(const FlatParameters& layer, size_t index, v1::OptimizerType type) {
  const int64_t end = PlaceOf(layer.tensors[index]) + SizeOf(layer.tensors[index]);
  if (layer.has_frozen_gaps || NeedsShape(type) || type == v1::OPTIMIZER_TYPE_ADAMW_8BIT)
    return end;
  return index + 1 < layer.tensors.size() ? PlaceOf(layer.tensors[index + 1])
                                          : RoundUp(end, kStackAlignment);
}

// Neighbours that one rank alone updates as one, and so rounds with one seed.
struct Run {
  v1::OptimizerType type = v1::OPTIMIZER_TYPE_UNSPECIFIED;
  double rate = 0;
  int64_t begin = 0;
  int64_t end = 0;
  uint64_t seed = 0;

  // A tensor's 8-bit blocks start where it does, in whatever group it is.
  bool HasRoomForMore() const {
    return !NeedsShape(type) &&
           (type != v1::OPTIMIZER_TYPE_ADAMW_8BIT || (end - begin) % kMomentBlock == 0);
  }
};

uint64_t SeedFor(uint64_t seed, const std::string& name) {
  for (const char c : name) seed = MixSeed(seed, static_cast<uint8_t>(c));
  return seed;
}

// See TensorGroup::counts.
std::vector<int64_t> CountsIfNeededWhole(const FlatTensor& tensor, v1::OptimizerType type,
                                         int64_t part, int parts) {
  const int64_t end = tensor.offset + SizeOf(tensor);
  const bool cuts_a_block = type == v1::OPTIMIZER_TYPE_ADAMW_8BIT &&
                            tensor.offset % kMomentBlock != 0 &&
                            tensor.offset / part != (end - 1) / part;
  if (!NeedsShape(type) && !cuts_a_block) return {};
  std::vector<int64_t> counts;
  for (int64_t first = 0; first < parts * part; first += part) {
    counts.push_back(std::clamp(first + part, tensor.offset, end) -
                     std::clamp(first, tensor.offset, end));
  }
  return counts;
}

}  // namespace

std::vector<TensorGroup> GroupTensors(const v1::RunSpec& spec, const FlatParameters& layer,
                                      int parts) {
  const int64_t size = layer.master.numel();
  const auto inside = [&](int64_t offset) {
    return std::clamp<int64_t>(offset - layer.first, 0, size);
  };
  std::vector<TensorGroup> groups;
  Run run;
  int64_t begin = 0;  // of the last group, in this rank's buffers
  for (size_t i = 0; i < layer.tensors.size(); ++i) {
    const FlatTensor& tensor = layer.tensors[i];
    const v1::OptimizerType type = TypeFor(spec.optim(), tensor);
    const double rate = RateFor(spec, tensor);
    const bool new_run =
        run.type != type || run.rate != rate || PlaceOf(tensor) != run.end || !run.HasRoomForMore();
    if (new_run) run = {type, rate, PlaceOf(tensor), 0, SeedFor(spec.seed(), tensor.name)};
    run.end = EndOf(layer, i, type);

    std::vector<int64_t> counts = CountsIfNeededWhole(tensor, type, size, parts);
    if (new_run || tensor.shift != layer.tensors[i - 1].shift || !counts.empty() ||
        !groups.back().counts.empty()) {
      groups.push_back({.type = type, .rate = rate, .counts = std::move(counts)});
      begin = inside(tensor.offset);
    }
    const Stretch all = {layer.master, layer.grad, layer.value,
                         /*state=*/{}, run.seed,   layer.first - tensor.shift - run.begin};
    groups.back().tensors.push_back(
        {tensor.name, tensor.offset - layer.first - begin, tensor.shape});
    groups.back().weights = all.Part(begin, inside(run.end + tensor.shift) - begin);
  }
  return groups;
}

}  // namespace hone
