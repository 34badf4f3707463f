#include "common/model/random_init.h"

#include <cmath>

#include "absl/strings/match.h"
#include "common/base/random.h"

namespace hone {
namespace {

at::Generator GeneratorFor(const std::string& name, uint64_t seed, at::Device device) {
  for (const char c : name) seed = MixSeed(seed, static_cast<uint8_t>(c));
  at::Generator generator = at::globalContext().defaultGenerator(device).clone();
  generator.set_current_seed(seed);
  return generator;
}

}  // namespace

TensorSource RandomModel(const Backend& backend, uint64_t seed) {
  return [backend, seed](const std::string& name, at::IntArrayRef shape) -> Tensor {
    Tensor tensor = at::empty(shape, backend.options());
    if (shape.size() == 1) return tensor.fill_(absl::EndsWith(name, ".bias") ? 0 : 1);
    return tensor.normal_(0, 0.02, GeneratorFor(name, seed, backend.device));
  };
}

TensorSource FreshAdapter(uint64_t seed, AdapterInit init, int64_t rank) {
  return [seed, init, rank](const std::string& name, at::IntArrayRef shape) -> Tensor {
    const bool b = absl::StrContains(name, ".lora_B.");
    if (shape.size() == 1 || (b && init != AdapterInit::kUniformBoth)) return at::zeros(shape);
    if (init == AdapterInit::kGaussianA) {
      return at::empty(shape).normal_(0, 1.0 / (rank > 0 ? rank : shape[0]),
                                      GeneratorFor(name, seed, at::kCPU));
    }
    const double bound = 1 / std::sqrt(shape[1]);
    return at::empty(shape).uniform_(-bound, bound, GeneratorFor(name, seed, at::kCPU));
  };
}

}  // namespace hone
