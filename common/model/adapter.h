// A LoRA adapter: y += scale * B * A * x, never merged into the base weights.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "common/model/layer_layout.h"

namespace hone {

struct AdapterConfig {
  int64_t rank = 0;
  float scale = 0;
  // Given a module's full name. Unset adapts every projection.
  std::function<bool(const std::string&)> adapts;
};

// The adapted modules of one fused linear layer. Their A matrices share one product.
struct AdapterSite {
  struct Module {
    int64_t first_output = 0;
    int64_t outputs = 0;
    Projection b;  // [outputs, rank]
  };

  Projection a;  // [modules * rank, inputs]
  std::vector<Module> modules;
  int64_t rank = 0;
  float scale = 0;

  // These are kept only where the kernels finish projections, and so read the plain tensors.
  Tensor a_value;
  std::vector<Projected::Module> b_values;
  // A copy of A beside the base matrix, if the adapter was stacked on it.
  std::optional<StackedMatrix> stacked;
};

// PEFT's name for a module's matrix, where `which` is 'A' or 'B'.
std::string LoraTensorName(const std::string& module, char which);

class Adapter {
 public:
  static absl::StatusOr<std::unique_ptr<Adapter>> Load(const ModelConfig& model,
                                                       const AdapterConfig& config,
                                                       const WeightLoader& loader);

  const AdapterSite& site(int64_t layer, Site site) const { return layers_[layer][site]; }

  // Copies each A beside its base matrix, where that has room, so that one product serves both.
  // The adapter may then be used with that base alone. Below suits training, and above sampling.
  void StackOn(const std::function<const Matrix&(int64_t layer, Site site)>& base, StackSide side);
  // Call it whenever the weights have changed.
  void Restack() const;

 private:
  std::vector<std::array<AdapterSite, kSiteCount>> layers_;
  std::vector<Tensor> stacked_from_;
  std::vector<Tensor> stacked_to_;
};

// Rows [begin, end) of a pass use this adapter. Rows in no range use the base model.
struct AdapterRows {
  int64_t begin = 0;
  int64_t end = 0;
  const Adapter* adapter = nullptr;
};

}  // namespace hone
