// Runs the trainer's arithmetic on one batch, and saves what tests/parity compares with PyTorch.
//
//   gradient_probe SPEC.json BATCH.json STEPS OUT [ADAPTER]
//
// OUT gets grads.safetensors, of the first step, and weights.safetensors, after the last. Each
// step's metrics go to stdout, and with `token_export` its tokens to OUT.
#include <google/protobuf/json/json.h>

#include <iostream>

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/weights/safetensors.h"
#include "services/trainer/loss_inputs.h"
#include "services/trainer/optim/optimizer.h"
#include "services/trainer/token_export.h"

namespace hone {
namespace {

namespace json = google::protobuf::json;

absl::Status Probe(const std::vector<std::string>& args) {
  v1::RunSpec spec;
  v1::Batch whole;
  v1::TokenForest& forest = *whole.mutable_tokens();
  HONE_RETURN_IF_ERROR(json::JsonStringToMessage(ReadFile(args.at(0)).value(), &spec));
  HONE_RETURN_IF_ERROR(json::JsonStringToMessage(ReadFile(args.at(1)).value(), &forest));
  const std::filesystem::path out = args.at(3);

  if (args.size() > 4) spec.mutable_model()->mutable_lora()->set_adapter_path(args[4]);
  HONE_ASSIGN_OR_RETURN(const BaseModel base, OpenBaseModel(spec));
  WorkerHost host(/*colocated=*/false);
  HONE_ASSIGN_OR_RETURN(const TrainedModel model, TrainedModel::Load(base, spec, host));
  const auto& [parameters, decoder, adapter, frozen, shards] = model;
  const std::vector<bool> skipped =
      spec.token_export() ? std::vector<bool>(forest.segments_size()) : IdleSegments(forest, spec);
  HONE_ASSIGN_OR_RETURN(const auto batch, PackBatch(forest, spec.max_micro_batch_tokens(),
                                                    base.config.vocab, spec.packing(), skipped));
  LossInputs inputs;
  HONE_RETURN_IF_ERROR(inputs.StartCustom(spec));
  HONE_RETURN_IF_ERROR(inputs.LoadModels(base, spec, model, host));
  HONE_ASSIGN_OR_RETURN(const RowImages images, LoadImages(forest, batch, base.config));
  GradientJob job = inputs.JobFor(
      spec, {decoder.get(), adapter.get(), forest.temperature(),
             spec.model().fused_lm_head_token_chunk_size(), spec.model().lora().dropout()});
  job.policy.images = &images;
  if (spec.model().moe().router_replay()) job.policy.replayed = &forest;

  Optimizer optimizer(spec, base.backend, parameters);
  for (int step = 0; step < std::stoi(args.at(2)); ++step) {
    TokenValues values;
    HONE_ASSIGN_OR_RETURN(v1::TrainMetrics metrics,
                          AccumulateGradients(job, forest, batch, &values));
    whole.set_step(step + 1);
    if (spec.token_export()) HONE_RETURN_IF_ERROR(ExportTokens(whole, batch, values, out));
    if (step == 0) {
      HONE_RETURN_IF_ERROR(WriteSafetensors(parameters.grads, out / "grads.safetensors"));
    }
    metrics.set_grad_norm(optimizer.Step(spec.optim().lr()));
    if (adapter) adapter->Refresh();
    std::string line;
    HONE_RETURN_IF_ERROR(json::MessageToJsonString(metrics, &line));
    std::cout << line << "\n";
  }
  return WriteSafetensors(parameters.masters, out / "weights.safetensors");
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  const absl::Status status = hone::Probe({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << "\n";
  return hone::ExitCode(status);
}
