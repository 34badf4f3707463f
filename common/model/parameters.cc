#include "common/model/parameters.h"

#include <algorithm>

#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

// What the loader's source calls a part. Null for one that stays the base model's.
const std::string* StoredName(const WeightLoader& loader, const NamedRows& part) {
  if (loader.replacements == nullptr) return &part.name;
  const auto found = loader.replacements->names.find(part.name);
  return found == loader.replacements->names.end() ? nullptr : &found->second;
}

bool IsWanted(const WeightLoader& loader, const Stack& stack) {
  return std::ranges::any_of(stack.parts,
                             [&](const NamedRows& part) { return StoredName(loader, part); });
}

int64_t SizeOf(const Stack& stack) { return c10::multiply_integers(stack.Shape()); }

absl::Status Fill(const WeightLoader& loader, const Stack& stack, const Tensor& target) {
  int64_t row = 0;
  for (const NamedRows& part : stack.parts) {
    const std::string* name = StoredName(loader, part);
    HONE_ASSIGN_OR_RETURN(const Tensor loaded,
                          name != nullptr
                              ? loader.source(*name, stack.Shape(part.rows))
                              : loader.replacements->base(part.name, stack.Shape(part.rows)));
    target.narrow(0, row, part.rows).copy_(loaded);
    NoteProgress();
    row += part.rows;
  }
  return absl::OkStatus();
}

// The stack's view of a flat buffer. Its parts' views go into `named`.
Tensor Carve(const WeightLoader& loader, const Tensor& flat, int64_t offset, const Stack& stack,
             NamedTensors& named) {
  Tensor view = flat.narrow(0, offset, SizeOf(stack)).view(stack.Shape());
  int64_t row = 0;
  for (const NamedRows& part : stack.parts) {
    if (const std::string* name = StoredName(loader, part))
      named[*name] = view.narrow(0, row, part.rows);
    row += part.rows;
  }
  return view;
}

// Reads what `flat` holds of the stack at that offset, and lists the stack's trained tensors.
absl::Status FillFlat(const WeightLoader& loader, const Stack& stack, int64_t offset, int64_t shift,
                      FlatParameters& flat) {
  for (const NamedRows& part : stack.parts) {
    const std::string* name = StoredName(loader, part);
    const FlatTensor tensor = {name != nullptr ? *name : part.name, offset, stack.Shape(part.rows),
                               shift};
    offset += c10::multiply_integers(tensor.shape);
    flat.has_frozen_gaps |= name == nullptr;
    if (name != nullptr) flat.tensors.push_back(tensor);

    const TensorSlice own = flat.SliceOf(tensor, flat.master);
    const int64_t count = own.values.numel();
    if (count == 0) continue;
    Tensor loaded;
    if (name != nullptr && loader.ranges) {
      HONE_ASSIGN_OR_RETURN(loaded, loader.ranges(*name, tensor.shape, own.begin, count));
    } else {
      const TensorSource& source = name != nullptr ? loader.source : loader.replacements->base;
      HONE_ASSIGN_OR_RETURN(loaded, source(tensor.name, tensor.shape));
      loaded = loaded.flatten().narrow(0, own.begin, count);
    }
    own.values.copy_(loaded);
    NoteProgress();
  }
  return absl::OkStatus();
}

// `size` is that of the whole. Frozen weights have no gradient, and are their own masters.
FlatParameters NewFlat(const WeightLoader& loader, int64_t size, bool exact) {
  const Shards alone;
  const Shards& shards = loader.shards != nullptr ? *loader.shards : alone;
  if (loader.shards != nullptr) size = shards.PartOf(size);
  const at::Device device = loader.backend.device;
  const Parameters* trained = loader.trainable;
  const bool wide = exact && (trained == nullptr || trained->master_type == at::kFloat);
  FlatParameters flat = {
      .value = shards.NewPart(size, wide ? at::kFloat : loader.backend.dtype, device),
      .first = shards.index * size};
  flat.master = trained != nullptr ? flat.value.to(trained->master_type) : flat.value;
  if (trained != nullptr) flat.grad = at::zeros({size}, flat.value.options().dtype(at::kFloat));
  return flat;
}

// The buffers that the model's weights and gradients are views of.
Weight WholeOf(const WeightLoader& loader, const FlatParameters& flat, int64_t layer,
               int expert_parts) {
  if (loader.shards == nullptr) return {flat.value, flat.grad};
  const auto hollow = [&](const Tensor& part) {
    return part.defined() ? HollowTensor(part.numel() * loader.shards->count / expert_parts,
                                         part.options().device(loader.backend.device))
                          : part;
  };
  const Weight whole = {hollow(flat.value), hollow(flat.grad)};
  loader.shards->loaded.push_back(
      {layer, flat.value, {{whole.value}}, flat.grad, whole.grad, expert_parts > 1});
  return whole;
}

// Puts the stacks with those indexes in one flat buffer, which is in fp32 if they are all `exact`.
absl::Status LoadFlat(const WeightLoader& loader, std::span<const Stack> stacks,
                      std::span<const size_t> chosen, bool exact, int64_t layer,
                      std::vector<Weight>& weights) {
  const int64_t alignment = loader.shards != nullptr ? kShardAlignment : kStackAlignment;
  int64_t size = 0;
  for (const size_t i : chosen) size += RoundUp(SizeOf(stacks[i]), alignment);
  if (size == 0) return absl::OkStatus();
  FlatParameters flat = NewFlat(loader, size, exact);
  const int expert_parts =
      loader.shards != nullptr && stacks[chosen[0]].experts ? loader.shards->expert_parts : 1;
  const Weight whole = WholeOf(loader, flat, layer, expert_parts);

  Parameters unlisted;
  Parameters& all = loader.trainable != nullptr ? *loader.trainable : unlisted;
  all.sharded = loader.shards != nullptr;
  int64_t offset = 0;
  int64_t shift = 0;
  for (const size_t i : chosen) {
    const Stack& stack = stacks[i];
    HONE_RETURN_IF_ERROR(FillFlat(loader, stack, offset, shift, flat));
    if (!all.sharded) Carve(loader, flat.master, offset, stack, all.masters);
    const bool use_master = !all.sharded && stack.exact && all.master_type == at::kFloat;
    Stack used = stack;
    used.parts[0].rows /= expert_parts;
    weights[i].value =
        Carve(loader, use_master ? flat.master : whole.value, offset, used, all.values);
    if (whole.grad.defined()) weights[i].grad = Carve(loader, whole.grad, offset, used, all.grads);
    offset += RoundUp(SizeOf(stack), alignment);
    shift += RoundUp(SizeOf(stack), alignment) - RoundUp(SizeOf(stack), kStackAlignment);
  }
  flat.value.copy_(flat.master);
  all.layers.push_back(std::move(flat));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Weight>> LoadFlats(const WeightLoader& loader,
                                              std::span<const Stack> stacks, int64_t layer) {
  // Only values are gathered, so those of another type need a buffer of their own.
  const bool exact_apart = loader.shards != nullptr && loader.backend.dtype != at::kFloat;
  std::vector<Weight> weights(stacks.size());
  for (const bool exact : {false, true}) {
    std::vector<size_t> chosen;
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (IsWanted(loader, stacks[i]) && exact == (exact_apart && stacks[i].exact)) {
        chosen.push_back(i);
      }
    }
    HONE_RETURN_IF_ERROR(LoadFlat(loader, stacks, chosen, exact, layer, weights));
  }
  return weights;
}

// The stacks that are never trained stay out of the optimizer's buffers. A frozen copy of a trained
// model is sharded in the same way.
absl::StatusOr<std::vector<Weight>> LoadApart(WeightLoader loader, std::span<const Stack> stacks,
                                              int64_t layer) {
  std::vector<Stack> trained(stacks.size());
  std::vector<Stack> frozen(stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    ((stacks[i].frozen ? frozen : trained)[i] = stacks[i]).frozen = false;
  }
  HONE_ASSIGN_OR_RETURN(std::vector<Weight> weights, loader.LoadLayer(trained, layer));
  loader.trainable = nullptr;
  HONE_ASSIGN_OR_RETURN(const std::vector<Weight> fixed, loader.LoadLayer(frozen, layer));
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (stacks[i].frozen) weights[i] = fixed[i];
  }
  return weights;
}

NamedSlices SlicesOf(const Parameters& parameters, Tensor FlatParameters::* buffer) {
  NamedSlices slices;
  for (const FlatParameters& layer : parameters.layers) {
    for (const FlatTensor& tensor : layer.tensors) {
      slices[tensor.name] = layer.SliceOf(tensor, layer.*buffer);
    }
  }
  return slices;
}

}  // namespace

TensorSlice FlatParameters::SliceOf(const FlatTensor& tensor, const Tensor& buffer) const {
  return TensorSlice::Within(buffer, tensor.offset - first, tensor.shape);
}

NamedSlices Parameters::MasterSlices() const { return SlicesOf(*this, &FlatParameters::master); }

NamedSlices Parameters::GradSlices() const { return SlicesOf(*this, &FlatParameters::grad); }

NamedSlices Parameters::ValueSlices() const {
  if (sharded) return SlicesOf(*this, &FlatParameters::value);
  NamedSlices slices;
  for (const auto& [name, value] : values) slices[name] = TensorSlice::Of(value);
  return slices;
}

int64_t Parameters::Bytes() const {
  size_t bytes = 0;
  for (const FlatParameters& layer : layers) {
    bytes += layer.master.nbytes() + layer.grad.nbytes() +
             (layer.value.is_same(layer.master) ? 0 : layer.value.nbytes());
  }
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<std::vector<Weight>> WeightLoader::LoadLayer(std::span<const Stack> stacks,
                                                            int64_t layer) const {
  if ((trainable != nullptr || shards != nullptr) && replacements == nullptr &&
      std::ranges::any_of(stacks, &Stack::frozen)) {
    return LoadApart(*this, stacks, layer);
  }
  if (trainable != nullptr || shards != nullptr) return LoadFlats(*this, stacks, layer);
  std::vector<Weight> weights(stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (!IsWanted(*this, stacks[i])) continue;
    Tensor& value = weights[i].value;
    value = at::empty(stacks[i].Shape(),
                      backend.options().dtype(stacks[i].exact ? at::kFloat : backend.dtype));
    HONE_RETURN_IF_ERROR(Fill(*this, stacks[i], value));
    if (replaceable != nullptr) Carve(*this, value.flatten(), 0, stacks[i], *replaceable);
  }
  return weights;
}

absl::StatusOr<std::unique_ptr<Matrix>> WeightLoader::LoadQuantized(const Stack& stack,
                                                                    int64_t layer) const {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Matrix> matrix, quantized(stack));
  if (shards != nullptr) shards->Divide(matrix->Memory(), layer);
  return matrix;
}

bool WeightLoader::IsFixed(const Weight& weight) const {
  return !weight.grad.defined() && replaceable == nullptr && shards == nullptr;
}

Projection WeightLoader::Project(Weight weight) const {
  if (!IsFixed(weight)) {
    return {backend.kernels->ViewMatrix(std::move(weight.value)), std::move(weight.grad)};
  }
  return {backend.kernels->FreezeMatrix(std::move(weight.value)), {}};
}

}  // namespace hone
