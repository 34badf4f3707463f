// The CPU's matrix products, in the shapes of a small model, beside LibTorch's.
#include <benchmark/benchmark.h>

#include <functional>

#include "common/kernels/backend.h"

namespace hone {
namespace {

enum class Kind { kForward, kBackward, kLibTorch };

// More weights than any cache holds, as in a pass through a model.
constexpr int64_t kWeightBytes = int64_t{256} << 20;

void Product(benchmark::State& state, Kind kind) {
  const int64_t tokens = state.range(0);
  const int64_t rows = state.range(1);
  const int64_t columns = state.range(2);
  const Kernels& kernels = *ChooseBackend(at::kCPU, {}).value().kernels;
  const Tensor weight = at::randn({rows, columns});
  Tensor x = at::randn({tokens, columns});
  Tensor y = at::randn({tokens, rows});

  std::vector<std::function<void()>> products;
  while (std::ssize(products) * weight.nbytes() < kWeightBytes) {
    if (kind == Kind::kLibTorch) {
      products.emplace_back([&, copy = weight.clone()] { at::mm_out(y, x, copy.t()); });
      continue;
    }
    products.emplace_back([&, matrix = std::shared_ptr(kernels.FreezeMatrix(weight))] {
      kind == Kind::kForward ? matrix->Apply(x, y, {}) : matrix->ApplyTransposed(y, x, {});
    });
  }
  size_t next = 0;
  for ([[maybe_unused]] const auto iteration : state) products[next++ % products.size()]();
  state.counters["flops"] = {2.0 * static_cast<double>(tokens * rows * columns),
                             benchmark::Counter::kIsIterationInvariantRate};
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(weight.nbytes()));
}

void Shapes(benchmark::Benchmark* benchmark) {
  for (const int64_t tokens : {1, 16, 688}) {
    benchmark->Args({tokens, 3072, 576})->Args({tokens, 576, 1536});
  }
  benchmark->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(Product, forward, Kind::kForward)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, backward, Kind::kBackward)->Apply(Shapes);
BENCHMARK_CAPTURE(Product, libtorch, Kind::kLibTorch)->Apply(Shapes);

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
