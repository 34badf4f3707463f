// What compressing a gradient of SmolLM2-135M's size costs a rank, without the transfer, beside
// PyTorch's top-k alone.
#include <benchmark/benchmark.h>

#include "common/kernels/backend.h"
#include "services/trainer/parallel/compression/gradient_compressor.h"

namespace hone {
namespace {

const Tensor& Gradient() {
  static const Tensor gradient = at::randn({135'000'000});
  return gradient;
}

void Exchange(benchmark::State& state) {
  v1::CompressionSpec spec;
  spec.set_type(static_cast<v1::CompressionType>(state.range(0)));
  state.SetLabel(v1::CompressionType_Name(spec.type()));
  const Tensor gradient = at::empty_like(Gradient());
  GradientCompressor compressor(spec, /*seed=*/0, Mesh::Alone(at::kCPU), gradient.chunk(150));
  int64_t step = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    gradient.copy_(Gradient());
    state.ResumeTiming();
    compressor.Exchange(++step);
  }
}

void PyTorchTopK(benchmark::State& state) {
  const Tensor& gradient = Gradient();
  for ([[maybe_unused]] const auto iteration : state) {
    gradient.abs().topk(gradient.numel() / 100, 0, /*largest=*/true, /*sorted=*/false);
  }
}

BENCHMARK(Exchange)
    ->DenseRange(v1::COMPRESSION_TYPE_TOP_K, v1::COMPRESSION_TYPE_RANDOM)
    ->Iterations(3)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);
BENCHMARK(PyTorchTopK)->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
