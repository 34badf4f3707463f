#include "services/trainer/gradient_sample.h"

#include <algorithm>

#include "common/base/random.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

constexpr int64_t kMostSamples = 16384;

}  // namespace

GradientSample::GradientSample(const Parameters& parameters) {
  int64_t total = 0;
  for (const FlatParameters& layer : parameters.layers) {
    for (const FlatTensor& tensor : layer.tensors) total += c10::multiply_integers(tensor.shape);
  }
  const int64_t count = count_ = std::min(total, kMostSamples);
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
      for (; next < count && pick(next) < end; ++next) {
        const int64_t place = tensor.offset + pick(next) - passed - layer.first;
        if (place >= 0 && place < layer.grad.numel()) places.push_back(place);
      }
      passed = end;
    }
    if (!places.empty()) layers_.push_back({layer.grad, ToDevice(places, layer.grad.device())});
  }
}

double GradientSample::ZeroRatio(Communicator* shards) const {
  std::vector<Tensor> values;
  for (const Layer& layer : layers_) values.push_back(layer.grad.index_select(0, layer.places));
  const Tensor all = values.empty() ? at::empty({0}) : at::cat(values).cpu();
  const std::span on_host(all.const_data_ptr<float>(), all.numel());
  auto zeros = static_cast<double>(std::ranges::count(on_host, 0.0F));
  if (shards != nullptr) SumOver(*shards, {&zeros, 1});
  return zeros / static_cast<double>(count_);
}

}  // namespace hone
