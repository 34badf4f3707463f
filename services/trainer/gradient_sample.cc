#include "services/trainer/gradient_sample.h"

#include <algorithm>

#include "common/base/random.h"

namespace hone {
namespace {

constexpr int64_t kMostSamples = 16384;

}  // namespace

GradientSample::GradientSample(const Parameters& parameters) {
  int64_t total = 0;
  for (const FlatParameters& layer : parameters.layers) {
    for (const FlatTensor& tensor : layer.tensors) total += c10::multiply_integers(tensor.shape);
  }
  const int64_t count = std::min(total, kMostSamples);
  // One from each of `count` equal stretches. A fixed stride could keep to a matrix's column.
  const auto pick = [&](int64_t i) {
    const int64_t begin = i * total / count;
    return begin + static_cast<int64_t>(MixSeed(0, i) % ((i + 1) * total / count - begin));
  };
  int64_t next = 0;
  int64_t passed = 0;
  for (const FlatParameters& layer : parameters.layers) {
    std::vector<int64_t> places;
    for (const FlatTensor& tensor : layer.tensors) {
      const int64_t end = passed + c10::multiply_integers(tensor.shape);
      while (next < count && pick(next) < end)
        places.push_back(tensor.offset + pick(next++) - passed);
      passed = end;
    }
    if (!places.empty()) layers_.push_back({layer.grad, ToDevice(places, layer.grad.device())});
  }
}

double GradientSample::ZeroRatio() const {
  std::vector<Tensor> values;
  for (const Layer& layer : layers_) values.push_back(layer.grad.index_select(0, layer.places));
  const Tensor all = at::cat(values).cpu();
  const std::span on_host(all.const_data_ptr<float>(), all.numel());
  return static_cast<double>(std::ranges::count(on_host, 0.0F)) / static_cast<double>(all.numel());
}

}  // namespace hone
