// The CPU's matrix products, in the shapes of a small model, beside LibTorch's.
#include <benchmark/benchmark.h>

#include <functional>

#include "common/kernels/backend.h"
#include "common/kernels/reference/nf4.h"

namespace hone {
namespace {

enum class Kind { kForward, kBackward, kLibTorch };

// More weights than any cache holds, as in a pass through a model.
constexpr int64_t kWeightBytes = int64_t{256} << 20;

void Product(benchmark::State& state, Kind kind, bool nf4 = false) {
  const int64_t tokens = state.range(0);
  const int64_t rows = state.range(1);
  const int64_t columns = state.range(2);
  const Kernels& kernels = *ChooseBackend(at::kCPU, {}).value().kernels;
  const Tensor weight = at::randn({rows, columns});
  Tensor x = at::randn({tokens, columns});
  Tensor y = at::randn({tokens, rows});

  std::vector<std::function<void()>> products;
  const int64_t bytes = nf4 ? weight.numel() / 2 : weight.numel() * 4;
  while (std::ssize(products) * bytes < kWeightBytes) {
    if (kind == Kind::kLibTorch) {
      products.emplace_back([&, copy = weight.clone()] { at::mm_out(y, x, copy.t()); });
      continue;
    }
    const std::shared_ptr matrix =
        nf4 ? kernels.QuantizedMatrix(std::array{kernels.Quantize(weight)}, at::kFloat)
            : kernels.FreezeMatrix(weight);
    products.emplace_back([&, matrix] {
      kind == Kind::kForward ? matrix->Apply(x, y, {}) : matrix->ApplyTransposed(y, x, {});
    });
  }
  size_t next = 0;
  for ([[maybe_unused]] const auto iteration : state) products[next++ % products.size()]();
  state.counters["flops"] = {2.0 * static_cast<double>(tokens * rows * columns),
                             benchmark::Counter::kIsIterationInvariantRate};
  state.SetBytesProcessed(state.iterations() * bytes);
}

void Shapes(benchmark::Benchmark* benchmark) {
  for (const int64_t tokens : {1, 16, 688}) {
    benchmark->Args({tokens, 3072, 576})->Args({tokens, 576, 1536});
  }
  benchmark->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(Product, forward, Kind::kForward)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, backward, Kind::kBackward)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, nf4, Kind::kForward, true)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, nf4_backward, Kind::kBackward, true)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, libtorch, Kind::kLibTorch)->Apply(Shapes);

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
