#include "services/trainer/optim/optimizer.h"

#include <cmath>

#include "common/spec/optimizer_memory.h"
#include "services/trainer/optim/directions.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

// Such an update has no temporaries but the copy that measures it.
constexpr int64_t kInPlaceWeights = 16 * kPieceWeights;

void ListFrozenGrads(const FlatParameters& layer, std::vector<Tensor>& gaps) {
  const auto add = [&](int64_t begin, int64_t end) {
    const Tensor gap = layer.SliceOf({.offset = begin, .shape = {end - begin}}, layer.grad).values;
    if (gap.numel() > 0) gaps.push_back(gap);
  };
  int64_t end = 0;
  for (const FlatTensor& tensor : layer.tensors) {
    add(end, tensor.offset);
    end = tensor.offset + SizeOf(tensor);
  }
  add(end, std::max(end, layer.first + layer.grad.numel()));
}

Backend HomeOf(const Parameters& parameters, const Backend& backend) {
  const bool moved =
      !parameters.layers.empty() && parameters.layers[0].master.device() != backend.device;
  return moved ? ChooseBackend(at::kCPU, {}).value() : backend;
}

// For a method that has left its direction in the gradient's place.
ElementwiseRule Descent(const v1::OptimSpec& optim) {
  return {
      .update = [decay = optim.weight_decay()](const Stretch& tile, const StepSettings& settings) {
        Descend(tile, tile.grad, settings.lr, decay);
      }};
}

// The name and size of each of its means. Dimensions before the last two hold several matrices.
std::vector<std::pair<std::string, int64_t>> AdafactorState(const FlatTensor& tensor) {
  const std::string name = tensor.name + ".exp_avg_sq";
  if (tensor.shape.size() == 1) return {{name, SizeOf(tensor)}};
  return {{name + "_row", SizeOf(tensor) / tensor.shape.back()},
          {name + "_col", SizeOf(tensor) / tensor.shape.end()[-2]}};
}

std::vector<int64_t> ShapeOf(const StateKind& kind, const FlatTensor& tensor) {
  return kind.block == 1 ? tensor.shape : std::vector{CeilDiv(SizeOf(tensor), kind.block)};
}

}  // namespace

Optimizer::Optimizer(const v1::RunSpec& spec, const Backend& backend, const Parameters& parameters,
                     std::shared_ptr<Communicator> shards)
    : backend_(backend),
      home_(HomeOf(parameters, backend)),
      shards_(shards ? std::move(shards) : Communicator::Alone(backend.device)),
      max_norm_(spec.optim().max_norm()),
      store_(home_.device, OffloadsOptimizer(spec) && home_.device == backend.device) {
  std::vector<TensorGroup> needed_whole;
  for (const FlatParameters& layer : parameters.layers) {
    if (layer.grad.numel() == 0) continue;
    grads_.push_back(layer.grad);
    if (layer.has_frozen_gaps) ListFrozenGrads(layer, frozen_grads_);
    for (TensorGroup& group : GroupTensors(spec, layer, parameters.sharded ? shards_->size() : 0)) {
      group.counts.empty() ? AddGroup(group, spec.optim())
                           : needed_whole.push_back(std::move(group));
    }
  }
  std::ranges::stable_sort(needed_whole, std::greater(),
                           [](const TensorGroup& group) { return SizeOf(group.tensors[0]); });
  for (const TensorGroup& group : needed_whole) AddWhole(group, spec.optim());
}

void Optimizer::AddGroup(const TensorGroup& group, const v1::OptimSpec& optim) {
  if (group.type == v1::OPTIMIZER_TYPE_ADAFACTOR) {
    AddAdafactor(group);
  } else {
    AddElementwise(group, RuleFor(group.type, optim, home_, group.weights.master.scalar_type()),
                   pieces_);
    if (group.type != v1::OPTIMIZER_TYPE_MUON) return;
    pieces_.push_back({group.weights, group.rate,
                       [backend = backend_, shape = group.tensors[0].shape](
                           const Stretch& matrix, const StepSettings& /*settings*/) {
                         Orthogonalize(matrix.grad.view(shape), backend);
                       }});
  }
  AddElementwise(group, Descent(optim), pieces_);
}

void Optimizer::AddElementwise(const TensorGroup& group, const ElementwiseRule& rule,
                               std::vector<Piece>& pieces) {
  Stretch whole = group.weights;
  for (const StateKind& kind : rule.state) {
    whole.state.push_back(store_.Zeros(CeilDiv(whole.size(), kind.block), kind.type));
    for (const FlatTensor& tensor : group.tensors) {
      TensorSlice& slice = state_[tensor.name + "." + kind.name];
      const TensorSlice held = TensorSlice::Within(whole.grad, tensor.offset, tensor.shape);
      const int64_t first = std::max<int64_t>(tensor.offset, 0) / kind.block;
      slice = {
          ShapeOf(kind, tensor), CeilDiv(held.begin, kind.block),
          whole.state.back().slice(0, first, first + CeilDiv(held.values.numel(), kind.block))};
    }
  }
  const bool in_place = group.type == v1::OPTIMIZER_TYPE_ADAMW && !store_.offloaded() &&
                        whole.master.scalar_type() == at::kFloat;
  for (Stretch& part : whole.Cut(in_place ? kInPlaceWeights : kPieceWeights)) {
    pieces.push_back({std::move(part), group.rate,
                      [update = rule.update](const Stretch& piece, const StepSettings& settings) {
                        UpdateInTiles(piece, settings, update);
                      }});
  }
}

void Optimizer::AddAdafactor(const TensorGroup& group) {
  const FlatTensor& tensor = group.tensors[0];
  Stretch whole = group.weights;
  for (const auto& [name, size] : AdafactorState(tensor)) {
    whole.state.push_back(store_.Zeros(size, at::kFloat));
    state_[name] = TensorSlice::Of(whole.state.back());
  }
  pieces_.push_back(
      {whole, group.rate, [shape = tensor.shape](const Stretch& all, const StepSettings& settings) {
         AdafactorDirection(all.grad.view(shape), all.state, settings);
       }});
}

Tensor Optimizer::OwnedState(const std::string& name, std::vector<int64_t> shape,
                             at::ScalarType type) {
  const int owner = OwnerOf(whole_updates_.size(), *shards_);
  const int64_t size = c10::multiply_integers(shape);
  Tensor values = at::zeros({owner == shards_->rank() ? size : 0}, backend_.options().dtype(type));
  state_[name] = {std::move(shape), owner < shards_->rank() ? size : 0, values};
  return values;
}

void Optimizer::AddWhole(const TensorGroup& group, const v1::OptimSpec& optim) {
  const FlatTensor& tensor = group.tensors[0];
  const at::ScalarType moment_type = group.weights.master.scalar_type();
  WholeUpdate update = {group.weights.grad, group.counts};
  std::vector<Tensor> state;
  if (group.type == v1::OPTIMIZER_TYPE_MUON) {
    AddElementwise(group, RuleFor(group.type, optim, home_, moment_type), pieces_);
    update.direction = [backend = backend_, shape = tensor.shape](const Tensor& grad,
                                                                  const StepSettings& /*unused*/) {
      Orthogonalize(grad.view(shape), backend);
    };
  } else if (group.type == v1::OPTIMIZER_TYPE_ADAFACTOR) {
    for (const auto& [name, size] : AdafactorState(tensor)) {
      state.push_back(OwnedState(name, {size}, at::kFloat));
    }
    update.direction = [state, shape = tensor.shape](const Tensor& grad,
                                                     const StepSettings& settings) {
      AdafactorDirection(grad.view(shape), state, settings);
    };
  } else {
    const ElementwiseRule rule = RuleFor(group.type, optim, backend_, moment_type);
    for (const StateKind& kind : rule.state) {
      state.push_back(OwnedState(tensor.name + "." + kind.name, ShapeOf(kind, tensor), kind.type));
    }
    update.direction = std::bind_front(DirectionOf, rule.update, state, backend_.dtype);
  }
  whole_updates_.push_back(std::move(update));
  AddElementwise(group, Descent(optim), last_pieces_);
}

double Optimizer::Step(double lr) {
  update_norm_ = 0;
  if (!frozen_grads_.empty()) at::_foreach_zero_(frozen_grads_);
  double squares = home_.kernels->SumOfSquares(grads_);
  SumOver(*shards_, {&squares, 1});
  const double norm = std::sqrt(squares);
  if (!std::isfinite(norm)) {
    at::_foreach_zero_(grads_);
    return norm;
  }
  const double clip = max_norm_ > 0 ? std::min(1.0, max_norm_ / (norm + 1e-6)) : 1;
  const StepSettings settings = {++*steps_.data_ptr<int64_t>(), lr, clip,
                                 at::zeros({}, home_.options().dtype(at::kDouble))};
  store_.Apply(pieces_, settings);
  RunWholeUpdates(whole_updates_, *shards_, settings);
  if (!last_pieces_.empty()) store_.Apply(last_pieces_, settings);
  double moved = settings.moved.item<double>();
  SumOver(*shards_, {&moved, 1});
  update_norm_ = std::sqrt(moved);
  return norm;
}

NamedTensors Optimizer::State() const {
  NamedTensors tensors;
  for (const auto& [name, slice] : state_) {
    if (slice.whole()) tensors[name] = slice.values.view(slice.shape);
  }
  return tensors;
}

int64_t Optimizer::Bytes() const {
  size_t bytes = 0;
  for (const auto& [name, slice] : state_) bytes += slice.values.nbytes();
  return static_cast<int64_t>(bytes);
}

}  // namespace hone
