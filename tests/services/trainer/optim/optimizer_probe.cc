// Runs the optimizer and its schedule on given gradients, for tests to compare with other
// libraries.
//
//   optimizer_probe FOLDER
//
// It reads spec.json, weights.safetensors, and grads.safetensors with a first axis of steps. It
// writes result.safetensors: the weights, the state, and each step's `lr` and `norm`.
#include <google/protobuf/json/json.h>

#include <iostream>

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/weights/safetensors.h"
#include "services/trainer/optim/optimizer.h"
#include "services/trainer/optim/schedule.h"

namespace hone {
namespace {

absl::Status Probe(const std::filesystem::path& folder) {
  v1::RunSpec spec;
  HONE_RETURN_IF_ERROR(
      google::protobuf::json::JsonStringToMessage(ReadFile(folder / "spec.json").value(), &spec));
  HONE_ASSIGN_OR_RETURN(const TensorIndex weights,
                        ReadSafetensorsHeader(folder / "weights.safetensors"));
  HONE_ASSIGN_OR_RETURN(const TensorIndex grads,
                        ReadSafetensorsHeader(folder / "grads.safetensors"));
  HONE_ASSIGN_OR_RETURN(const Backend backend,
                        ChooseBackend(spec.device() == v1::DEVICE_CUDA ? at::kCUDA : at::kCPU, {}));

  const c10::InferenceMode as_in_the_trainer;
  std::vector<Stack> stacks;
  for (const auto& [name, entry] : weights) {
    stacks.push_back({{{name, entry.shape[0]}}, entry.shape.size() == 2 ? entry.shape[1] : 0});
  }
  Parameters parameters;
  const WeightLoader loader = {backend, SafetensorsSource(weights, folder), &parameters};
  HONE_RETURN_IF_ERROR(loader.LoadLayer(stacks).status());
  NamedTensors all_grads;
  for (const auto& [name, entry] : grads) {
    HONE_ASSIGN_OR_RETURN(all_grads[name], SafetensorsSource(grads, folder)(name, entry.shape));
  }

  Optimizer optimizer(spec, backend, parameters);
  std::vector<double> rates;
  std::vector<double> norms;
  for (int64_t step = 0; step < grads.begin()->second.shape[0]; ++step) {
    for (const auto& [name, grad] : parameters.grads)
      grad.add_(all_grads[name][step].to(backend.device));
    rates.push_back(LearningRate(spec, step, spec.max_steps()));
    norms.push_back(optimizer.Step(rates.back()));
  }
  NamedTensors result = optimizer.State();
  result.merge(parameters.masters);
  result["lr"] = at::tensor(rates);
  result["norm"] = at::tensor(norms);
  return WriteSafetensors(result, folder / "result.safetensors");
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  const absl::Status status = hone::Probe(argc > 1 ? argv[1] : ".");
  if (!status.ok()) std::cerr << status << "\n";
  return hone::ExitCode(status);
}
