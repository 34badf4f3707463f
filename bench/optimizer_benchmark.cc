// One step of each optimizer, clipping and clearing included, over the matrices of SmolLM2-135M.
#include <benchmark/benchmark.h>

#include "absl/strings/str_cat.h"
#include "common/model/random_init.h"
#include "services/trainer/optim/optimizer.h"

namespace hone {
namespace {

Parameters Weights(const Backend& backend, at::ScalarType type) {
  Parameters parameters = {.master_type = type};
  const WeightLoader loader = {backend, RandomModel(backend, /*seed=*/0), &parameters};
  loader.LoadLayer(std::array{Stack{{{"embed_tokens.weight", 49152}}, 576}}).value();
  for (int layer = 0; layer < 30; ++layer) {
    const auto rows = [&](const char* name, int64_t count) {
      return NamedRows{absl::StrCat(layer, name), count};
    };
    const Stack stacks[] = {{{rows("q", 576), rows("k", 192), rows("v", 192), rows("o", 576)}, 576},
                            {{rows("gate", 1536), rows("up", 1536)}, 576},
                            {{rows("down", 576)}, 1536}};
    loader.LoadLayer(stacks).value();
  }
  return parameters;
}

void Step(benchmark::State& state) {
  v1::RunSpec spec;
  spec.mutable_optim()->set_type(static_cast<v1::OptimizerType>(state.range(0)));
  state.SetLabel(v1::OptimizerType_Name(spec.optim().type()));
  const Backend backend = ChooseBackend(at::kCPU, {}).value();
  const Parameters parameters = Weights(backend, state.range(1) != 0 ? at::kBFloat16 : at::kFloat);
  Optimizer optimizer(spec, backend, parameters);
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    for (const FlatParameters& layer : parameters.layers) layer.grad.copy_(layer.master);
    state.ResumeTiming();
    optimizer.Step(1e-4);
  }
}

BENCHMARK(Step)
    ->ArgsProduct({benchmark::CreateDenseRange(1, v1::OptimizerType_MAX, 1), {0, 1}})
    ->ArgNames({"type", "bf16"})
    ->Iterations(5)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
