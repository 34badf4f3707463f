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

// Keeps every view aligned for vector loads and tensor cores.
int64_t PaddedSize(const Stack& stack) {
  constexpr int64_t kAlignment = 64;
  return RoundUp(c10::multiply_integers(stack.Shape()), kAlignment);
}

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
  Tensor view = flat.narrow(0, offset, c10::multiply_integers(stack.Shape())).view(stack.Shape());
  int64_t row = 0;
  for (const NamedRows& part : stack.parts) {
    if (const std::string* name = StoredName(loader, part))
      named[*name] = view.narrow(0, row, part.rows);
    row += part.rows;
  }
  return view;
}

absl::StatusOr<std::vector<Weight>> LoadTrainable(const WeightLoader& loader,
                                                  std::span<const Stack> stacks) {
  std::vector<Weight> weights(stacks.size());
  int64_t size = 0;
  for (const Stack& stack : stacks) size += IsWanted(loader, stack) ? PaddedSize(stack) : 0;
  if (size == 0) return weights;
  Parameters& all = *loader.trainable;
  const auto zeros = [&](at::ScalarType type) {
    return at::zeros({size}, loader.backend.options().dtype(type));
  };
  FlatParameters flat = {.master = zeros(all.master_type), .grad = zeros(at::kFloat)};
  flat.value = flat.master.to(loader.backend.dtype);

  int64_t offset = 0;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const Stack& stack = stacks[i];
    if (!IsWanted(loader, stack)) continue;
    HONE_RETURN_IF_ERROR(
        Fill(loader, stack, Carve(loader, flat.master, offset, stack, all.masters)));
    const bool use_master = stack.exact && all.master_type == at::kFloat;
    weights[i] = {Carve(loader, use_master ? flat.master : flat.value, offset, stack, all.values),
                  Carve(loader, flat.grad, offset, stack, all.grads)};
    for (const NamedRows& part : stack.parts) {
      const std::string* name = StoredName(loader, part);
      flat.has_frozen_gaps |= name == nullptr;
      if (name == nullptr) continue;
      const Tensor& view = all.masters.at(*name);
      flat.tensors.push_back({*name, view.storage_offset(), view.sizes().vec()});
    }
    offset += PaddedSize(stack);
  }
  flat.value.copy_(flat.master);
  all.layers.push_back(std::move(flat));
  return weights;
}

}  // namespace

absl::StatusOr<std::vector<Weight>> WeightLoader::LoadLayer(std::span<const Stack> stacks) const {
  if (trainable != nullptr) return LoadTrainable(*this, stacks);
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

Projection WeightLoader::Project(Weight weight) const {
  if (weight.grad.defined() || replaceable != nullptr) {
    return {backend.kernels->ViewMatrix(std::move(weight.value)), std::move(weight.grad)};
  }
  return {backend.kernels->FreezeMatrix(std::move(weight.value)), {}};
}

}  // namespace hone
