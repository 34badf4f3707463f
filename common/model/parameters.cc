#include "common/model/parameters.h"

#include "common/base/status.h"

namespace hone {
namespace {

// Keeps every view aligned for vector loads and tensor cores.
int64_t PaddedSize(const Stack& stack) {
  constexpr int64_t kAlignment = 64;
  return RoundUp(c10::multiply_integers(stack.Shape()), kAlignment);
}

absl::Status Fill(const Stack& stack, const TensorSource& source, const Tensor& target) {
  int64_t row = 0;
  for (const NamedRows& part : stack.parts) {
    HONE_ASSIGN_OR_RETURN(const Tensor loaded, source(part.name, stack.Shape(part.rows)));
    target.narrow(0, row, part.rows).copy_(loaded);
    row += part.rows;
  }
  return absl::OkStatus();
}

// The stack's view of a flat buffer. Its parts' views go into `named`.
Tensor Carve(const Tensor& flat, int64_t offset, const Stack& stack, NamedTensors& named) {
  Tensor view = flat.narrow(0, offset, c10::multiply_integers(stack.Shape())).view(stack.Shape());
  int64_t row = 0;
  for (const NamedRows& part : stack.parts) {
    named[part.name] = view.narrow(0, row, part.rows);
    row += part.rows;
  }
  return view;
}

absl::StatusOr<std::vector<Weight>> LoadTrainable(const WeightLoader& loader,
                                                  std::span<const Stack> stacks) {
  int64_t size = 0;
  for (const Stack& stack : stacks) size += PaddedSize(stack);
  Parameters& all = *loader.trainable;
  const auto zeros = [&](at::ScalarType type) {
    return at::zeros({size}, loader.backend.options().dtype(type));
  };
  FlatParameters flat = {.master = zeros(all.master_type), .grad = zeros(at::kFloat)};
  flat.value = flat.master.to(loader.backend.dtype);

  std::vector<Weight> weights(stacks.size());
  int64_t offset = 0;
  for (size_t i = 0; i < stacks.size(); offset += PaddedSize(stacks[i++])) {
    if (stacks[i].parts.empty()) continue;
    const Tensor master = Carve(flat.master, offset, stacks[i], all.masters);
    HONE_RETURN_IF_ERROR(Fill(stacks[i], loader.source, master));
    weights[i] = {Carve(flat.value, offset, stacks[i], all.values),
                  Carve(flat.grad, offset, stacks[i], all.grads)};
    for (const NamedRows& part : stacks[i].parts) {
      const Tensor& view = all.masters.at(part.name);
      flat.tensors.push_back({part.name, view.storage_offset(), view.sizes().vec()});
    }
  }
  flat.value.copy_(flat.master);
  all.layers.push_back(std::move(flat));
  return weights;
}

}  // namespace

std::vector<int64_t> Stack::Shape(int64_t rows) const {
  return columns == 0 ? std::vector{rows} : std::vector{rows, columns};
}

std::vector<int64_t> Stack::Shape() const {
  int64_t rows = 0;
  for (const NamedRows& part : parts) rows += part.rows;
  return Shape(rows);
}

absl::StatusOr<std::vector<Weight>> WeightLoader::LoadLayer(std::span<const Stack> stacks) const {
  if (trainable != nullptr) return LoadTrainable(*this, stacks);
  std::vector<Weight> weights(stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (stacks[i].parts.empty()) continue;
    weights[i].value = at::empty(stacks[i].Shape(), backend.options());
    HONE_RETURN_IF_ERROR(Fill(stacks[i], source, weights[i].value));
    if (replaceable != nullptr) Carve(weights[i].value.flatten(), 0, stacks[i], *replaceable);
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
