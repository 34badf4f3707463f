#include "services/trainer/optim/optimizer.h"

#include <cmath>

#include "common/spec/optimizer_memory.h"
#include "services/trainer/optim/directions.h"

namespace hone {
namespace {

void ListFrozenGrads(const FlatParameters& layer, std::vector<Tensor>& gaps) {
  int64_t end = 0;
  for (const FlatTensor& tensor : layer.tensors) {
    if (tensor.offset > end) gaps.push_back(layer.grad.slice(0, end, tensor.offset));
    end = tensor.offset + SizeOf(tensor);
  }
  if (end < layer.grad.numel()) gaps.push_back(layer.grad.slice(0, end));
}

}  // namespace

Optimizer::Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters)
    : backend_(backend),
      max_norm_(spec.optim().max_norm()),
      store_(backend.device, OffloadsOptimizer(spec)) {
  for (const FlatParameters& layer : parameters.layers) {
    if (layer.grad.numel() == 0) continue;
    grads_.push_back(layer.grad);
    if (layer.has_frozen_gaps) ListFrozenGrads(layer, frozen_grads_);
    for (const TensorGroup& group : GroupTensors(spec, layer)) AddGroup(group, spec.optim());
  }
}

void Optimizer::AddGroup(const TensorGroup& group, const v1::OptimSpec& optim) {
  if (group.type == v1::OPTIMIZER_TYPE_ADAFACTOR) {
    AddAdafactor(group);
  } else {
    AddElementwise(group, RuleFor(group.type, optim, backend_, group.weights.master.scalar_type()));
    if (group.type != v1::OPTIMIZER_TYPE_MUON) return;
    pieces_.push_back({group.weights, group.rate,
                       [backend = backend_, shape = group.tensors[0].shape](
                           const Stretch& matrix, const StepSettings& /*settings*/) {
                         Orthogonalize(matrix.grad.view(shape), backend);
                       }});
  }
  // Those two have left their direction in the gradient's place.
  AddElementwise(group, {.update = [decay = optim.weight_decay()](const Stretch& tile,
                                                                  const StepSettings& settings) {
                   Descend(tile, tile.grad, settings.lr, decay);
                 }});
}

void Optimizer::AddElementwise(const TensorGroup& group, const ElementwiseRule& rule) {
  Stretch whole = group.weights;
  for (const StateKind& kind : rule.state) {
    whole.state.push_back(store_.Zeros(CeilDiv(whole.size(), kind.block), kind.type));
    for (const FlatTensor& tensor : group.tensors) {
      const Tensor own = whole.state.back().narrow(0, tensor.offset / kind.block,
                                                   CeilDiv(SizeOf(tensor), kind.block));
      state_[tensor.name + "." + kind.name] = kind.block == 1 ? own.view(tensor.shape) : own;
    }
  }
  const bool in_place = group.type == v1::OPTIMIZER_TYPE_ADAMW && !store_.offloaded() &&
                        whole.master.scalar_type() == at::kFloat;
  const int64_t most = in_place ? whole.size() : kPieceWeights;
  for (int64_t begin = 0; begin < whole.size(); begin += most) {
    pieces_.push_back({whole.Part(begin, most), group.rate,
                       [update = rule.update](const Stretch& piece, const StepSettings& settings) {
                         UpdateInTiles(piece, settings, update);
                       }});
  }
}

void Optimizer::AddAdafactor(const TensorGroup& group) {
  const FlatTensor& tensor = group.tensors[0];
  TORCH_CHECK(tensor.shape.size() <= 2, tensor.name, " has more than two dimensions");
  Stretch whole = group.weights;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    whole.state.push_back(store_.Zeros(tensor.shape[axis], at::kFloat));
    const char* of = tensor.shape.size() == 1 ? "" : std::array{"_row", "_col"}[axis];
    state_[tensor.name + ".exp_avg_sq" + of] = whole.state.back();
  }
  pieces_.push_back(
      {whole, group.rate, [shape = tensor.shape](const Stretch& all, const StepSettings& settings) {
         AdafactorDirection(all.grad.view(shape), all.state, settings);
       }});
}

double Optimizer::Step(double lr) {
  if (!frozen_grads_.empty()) at::_foreach_zero_(frozen_grads_);
  const double norm = std::sqrt(backend_.kernels->SumOfSquares(grads_));
  if (!std::isfinite(norm)) {
    at::_foreach_zero_(grads_);
    return norm;
  }
  const double clip = max_norm_ > 0 ? std::min(1.0, max_norm_ / (norm + 1e-6)) : 1;
  store_.Apply(pieces_, {++*steps_.data_ptr<int64_t>(), lr, clip});
  return norm;
}

}  // namespace hone
