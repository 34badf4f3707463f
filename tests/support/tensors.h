// What the tests of tensor code share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <mutex>

#include "common/kernels/device_queue.h"
#include "common/model/decoder.h"
#include "common/model/random_init.h"

namespace hone {

// The CPU, or a GPU when HONE_TEST_DEVICE is "cuda", with fused kernels unless HONE_TEST_KERNELS is
// "aten".
inline Backend TestBackend(KernelOptions options = {.adapter_rank = 8}) {
  const char* device = std::getenv("HONE_TEST_DEVICE");
  const bool cuda = device != nullptr && std::string_view(device) == "cuda";
  const char* kernels = std::getenv("HONE_TEST_KERNELS");
  options.fused = kernels == nullptr || std::string_view(kernels) != "aten";
  const Backend backend = ChooseBackend(cuda ? at::kCUDA : at::kCPU, {}, options).value();
  // As in the services. A GPU's default queue cannot be recorded.
  static std::once_flag once;
  std::call_once(once, UseOwnQueue, backend.device, /*urgent=*/false);
  return backend;
}

// The error that rounding explains, as a share of the largest value.
inline double Tolerance() { return TestBackend().dtype == at::kFloat ? 2e-5 : 3e-2; }

inline testing::AssertionResult Close(const Tensor& actual, const Tensor& expected,
                                      double tolerance = Tolerance()) {
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << actual.sizes() << " is not " << expected.sizes();
  }
  const Tensor wanted = expected.cpu().to(at::kDouble);
  const auto error = (actual.cpu().to(at::kDouble) - wanted).abs().max().item<double>();
  const auto size = wanted.abs().max().item<double>();
  if (error <= tolerance * size + 1e-7) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "off by " << error << " in values of up to " << size;
}

// On a GPU, the least sizes that its own kernels take. On a CPU, sizes that fill no vector.
inline ModelConfig TinyConfig() {
  const bool cpu = TestBackend().device.is_cpu();
  ModelConfig config = {.layers = 2,
                        .hidden = cpu ? 48 : 64,
                        .heads = 4,
                        .kv_heads = 2,
                        .head_dim = cpu ? 16 : 64,
                        .mlp = cpu ? 88 : 128,
                        .vocab = 50,
                        .norm_epsilon = 1e-6,
                        .qkv_bias = true,
                        .qk_norm = true};
  for (int i = 0; i < config.head_dim / 2; ++i) {
    config.rope.inverse_frequencies.push_back(std::pow(0.3F, i));
  }
  return config;
}

// Large enough that the output depends strongly on the context.
inline TensorSource LargeRandomWeights(uint64_t seed, double factor = 5) {
  return [factor, source = RandomModel(TestBackend(), seed)](const std::string& name,
                                                             at::IntArrayRef shape) -> Tensor {
    return source(name, shape).value() * (shape.size() == 2 ? factor : 1);
  };
}

inline std::shared_ptr<const Decoder> TinyDecoder(uint64_t seed, Parameters* trainable = nullptr) {
  return Decoder::Load(TinyConfig(), {TestBackend(), LargeRandomWeights(seed), trainable}).value();
}

inline std::shared_ptr<Adapter> TinyAdapter(uint64_t seed, Parameters* trainable = nullptr) {
  return Adapter::Load(TinyConfig(), {.rank = 8, .scale = 0.5},
                       {TestBackend(), LargeRandomWeights(seed), trainable})
      .value();
}

}  // namespace hone
