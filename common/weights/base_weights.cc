#include "common/weights/base_weights.h"

#include <malloc.h>

#include <set>
#include <variant>

#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/kernels/reference/joined_matrix.h"
#include "common/weights/nf4_checkpoint.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLayers = "model.layers.";

using Stored = std::variant<Tensor, Nf4Weight>;
using StoredSource =
    std::function<absl::StatusOr<Stored>(const std::string& name, at::IntArrayRef shape)>;

absl::Status CheckAllUsed(const fs::path& folder, const TensorIndex& dense,
                          const Nf4Checkpoint& packed) {
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
  std::set<std::string> unused;
  for (const auto& [name, entry] : dense) unused.insert(name);
  for (const auto& [name, matrix] : packed.matrices()) unused.insert(name);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const Stack& stack : LayerStacks(config, layer)) {
      for (const NamedRows& part : stack.parts) unused.erase(part.name);
    }
  }
  for (const std::string& name : unused) {
    // Older checkpoints hold each layer's RoPE table.
    if (!name.starts_with(kLayers) || name.ends_with(".inv_freq")) continue;
    return BadInput(
        folder.string(), " has a tensor ", Quoted(name),
        " that its config has no use for. Check that config.json belongs to these weights.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const StoredSource& read, const Backend& backend,
                                                   const Stack& stack) {
  const Kernels& kernels = *backend.kernels;
  std::vector<Stored> modules;
  std::vector<Nf4Weight> packed;
  for (const NamedRows& part : stack.parts) {
    HONE_ASSIGN_OR_RETURN(modules.emplace_back(), read(part.name, stack.Shape(part.rows)));
    if (const auto* module = std::get_if<Nf4Weight>(&modules.back())) packed.push_back(*module);
  }
  // Each dense module leaves a hole in the heap that the next, being aligned, just fails to fit.
  malloc_trim(0);
  if (packed.size() == modules.size()) return kernels.QuantizedMatrix(packed, backend.dtype);

  // A checkpoint may leave some modules dense.
  std::vector<JoinedMatrix::Part> parts;
  for (size_t i = 0; i < modules.size(); ++i) {
    const auto* module = std::get_if<Nf4Weight>(&modules[i]);
    parts.push_back({module != nullptr
                         ? kernels.QuantizedMatrix({module, 1}, backend.dtype)
                         : kernels.FreezeMatrix(std::get<Tensor>(modules[i]).to(backend.options())),
                     stack.parts[i].rows});
  }
  return std::make_unique<JoinedMatrix>(std::move(parts));
}

BaseWeights FromStored(const StoredSource& read, const Backend& backend) {
  const auto values = [read](const std::string& name,
                             at::IntArrayRef shape) -> absl::StatusOr<Tensor> {
    HONE_ASSIGN_OR_RETURN(const Stored stored, read(name, shape));
    const auto* matrix = std::get_if<Nf4Weight>(&stored);
    if (matrix == nullptr) return std::get<Tensor>(stored);
    Tensor dense = at::empty(shape, matrix->codes.options().dtype(at::kFloat));
    Nf4Reader(*matrix).Read(0, dense);
    return dense;
  };
  return {values, [read, backend](const Stack& stack) { return LoadMatrix(read, backend, stack); }};
}

RangeSource RangesOf(TensorIndex index, TensorSource whole) {
  return [index = std::move(index), whole = std::move(whole)](
             const std::string& name, at::IntArrayRef shape, int64_t begin,
             int64_t count) -> absl::StatusOr<Tensor> {
    const auto found = index.find(name);
    if (found == index.end() || shape != at::IntArrayRef(found->second.shape)) {
      return whole(name, shape).status();  // which says what is wrong
    }
    const TensorEntry& all = found->second;
    const int64_t each = all.bytes / c10::multiply_integers(shape);
    const TensorEntry part = {
        all.file, all.dtype, {count}, all.offset + begin * each, count * each};
    return SafetensorsSource({{name, part}}, all.file)(name, part.shape);
  };
}

}  // namespace

BaseWeights Quantized(TensorSource dense, const Backend& backend) {
  return FromStored(
      [dense = std::move(dense), backend](const std::string& name,
                                          at::IntArrayRef shape) -> absl::StatusOr<Stored> {
        HONE_ASSIGN_OR_RETURN(Tensor tensor, dense(name, shape));
        if (shape.size() != 2 || !name.starts_with(kLayers)) return tensor;
        return backend.kernels->Quantize(tensor.to(backend.device));
      },
      backend);
}

absl::StatusOr<BaseWeights> OpenBaseWeights(const fs::path& folder, const ModelConfig& config,
                                            const Backend& backend, bool quantize) {
  HONE_ASSIGN_OR_RETURN(TensorIndex index, ReadCheckpointIndex(folder));
  Nf4Checkpoint packed;
  if (config.nf4) {
    HONE_ASSIGN_OR_RETURN(packed, Nf4Checkpoint::Extract(index, folder));
  }
  HONE_RETURN_IF_ERROR(CheckAllUsed(folder, index, packed));
  const TensorSource dense = SafetensorsSource(index, folder);
  BaseWeights weights = {dense};
  if (config.nf4) {
    weights = FromStored(
        [dense, packed, device = backend.device](const std::string& name,
                                                 at::IntArrayRef shape) -> absl::StatusOr<Stored> {
          if (packed.matrices().contains(name)) return packed.Read(name, shape, device);
          return dense(name, shape);
        },
        backend);
  } else if (quantize) {
    weights = Quantized(dense, backend);
  }
  weights.ranges = RangesOf(std::move(index), dense);
  return weights;
}

}  // namespace hone
