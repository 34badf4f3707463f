#include "services/trainer/trainer.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include <cmath>
#include "common/base/progress.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/kernels/device_queue.h"
#include "common/service/log.h"
#include "common/spec/rank_layout.h"
#include "common/spec/resolve.h"
#include "services/trainer/batch_routing.h"
#include "services/trainer/parallel/agreement.h"
#include "services/trainer/parallel/replica_sum.h"
#include "services/trainer/rank_memory.h"
#include "services/trainer/token_export.h"
#include "services/trainer/trained_hash.h"

namespace hone {

Trainer::Trainer(Start start, WorkerHost& host, int64_t epoch, OnRetry on_retry)
    : run_files_(std::move(start.run_files)),
      tenancy_(std::move(start.tenancy)),
      spec_(std::move(start.spec)),
      host_(host),
      base_(std::move(start.base)),
      parallel_(
          {std::move(start.mesh), spec_.parallel().reshard_after_forward(),
           spec_.model().reduce_dtype() == v1::STORAGE_DTYPE_BFLOAT16 ? at::kBFloat16 : at::kFloat,
           spec_.parallel().cp_style()}),
      activations_(start.memory.activations),
      epoch_(epoch),
      flops_(CountTrainingFlops(base_.config, base_.lora)),
      // Dropout depends on a token's place in the batch, so there is no random state to restore.
      batcher_(spec_, base_.config.vocab, start.memory.micro_batch_tokens,
               {mesh().all->size(), mesh().data_ranks(), flops_},
               [this, on_retry = std::move(on_retry)](int64_t tokens) {
                 for (const FlatParameters& layer : model_.parameters.layers) layer.grad.zero_();
                 halved_ = true;
                 on_retry(tokens);
               }),
      publisher_(spec_, base_, tenancy_->in_process.get()),
      files_(base_, spec_, mesh(), *run_files_) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    const v1::WorkerCommand& load, WorkerHost& host, int64_t epoch, OnRetry on_retry,
    const RankPlace& place, std::shared_ptr<const RunFiles> run_files) {
  Start start = {.run_files = std::move(run_files), .spec = load.load_run().spec()};
  const v1::RunSpec& spec = start.spec;
  const bool beside_server = host.colocated() && spec.placement() == v1::PLACEMENT_COLOCATED;
  HONE_ASSIGN_OR_RETURN(start.base, OpenBaseModel(load.load_run(), {1, beside_server}));
  const at::Device device = start.base.backend.device;
  UseOwnQueue(device, /*urgent=*/false);
  HONE_ASSIGN_OR_RETURN(const int expert_parts,
                        ExpertParts(spec.parallel(), place.ranks, start.base.config));
  HONE_ASSIGN_OR_RETURN(start.mesh, Mesh::Form(place, spec.parallel(), device, expert_parts));
  HONE_ASSIGN_OR_RETURN(start.tenancy, AdmitRank(host, load, start.base, start.mesh));
  start.memory = LeastOverRanks(start.tenancy->memory, start.mesh);
  LogInfo("a micro-batch holds up to ", start.memory.micro_batch_tokens, " tokens");
  const int64_t longest = CeilDiv<int64_t>(spec.model().seq_len(), spec.parallel().cp());
  if (const int64_t layers = start.memory.activations.RecomputedLayers(longest)) {
    LogInfo("a sequence of model.seq_len has ", layers, " of its layers recomputed");
  }
  std::unique_ptr<Trainer> trainer(new Trainer(std::move(start), host, epoch, std::move(on_retry)));
  HONE_RETURN_IF_ERROR(trainer->Load());
  return trainer;
}

absl::Status Trainer::Load() {
  HONE_RETURN_IF_ERROR(loss_inputs_.StartCustom(spec_));
  HONE_ASSIGN_OR_RETURN(model_, TrainedModel::Load(base_, spec_, host_, parallel_));
  HONE_RETURN_IF_ERROR(loss_inputs_.LoadModels(base_, spec_, model_, host_, mesh()));
  optimizer_.emplace(spec_, base_.backend, model_.parameters, mesh().shards);
  std::vector<Tensor> gradients;
  for (const auto& [name, slice] : model_.parameters.GradSlices())
    gradients.push_back(slice.values);
  compressor_.emplace(spec_.parallel().compression(), spec_.seed(), mesh(), std::move(gradients));
  gradient_sample_ = GradientSample(model_.parameters);
  HONE_ASSIGN_OR_RETURN(profiler_,
                        Profiler::Start(mesh().leads() ? spec_ : v1::RunSpec(), base_.backend));
  malloc_trim(0);  // each tensor that was read has left a hole in the heap
  return absl::OkStatus();
}

NamedSlices Trainer::LikeGradients(std::span<const Tensor> tensors) const {
  NamedSlices slices = model_.parameters.GradSlices();
  auto tensor = tensors.begin();
  for (auto& [name, slice] : slices) slice.values = *tensor++;
  return slices;
}

absl::Status Trainer::Restore(const v1::RestoreTraining& request) {
  if (request.has_shared_folder()) {
    const bool with_optimizer =
        !(request.has_skip_optimizer() ? request.skip_optimizer() : spec_.ckpt().skip_optimizer());
    const auto turn = host_.TakeTurn(base_.backend);
    HONE_RETURN_IF_ERROR(
        files_.Restore(request.shared_folder(), model_.parameters.MasterSlices(),
                       with_optimizer ? optimizer_->Slices() : NamedSlices(),
                       [this] { return LikeGradients(compressor_->ResetResiduals()); }));
    model_.AdoptMasters();
  }
  version_.set_epoch(epoch_);
  version_.set_step(request.step());
  return absl::OkStatus();
}

Scorer Trainer::PolicyFor(const v1::Batch& batch) const {
  return {.decoder = model_.decoder.get(),
          .adapter = model_.adapter.get(),
          .temperature = batch.tokens().temperature(),
          .chunk = spec_.model().fused_lm_head_token_chunk_size(),
          .dropout = base_.lora ? base_.lora->dropout : 0,
          .dropout_seed = MixSeed(~spec_.seed(), batch.step()),
          .shards = model_.shards,
          .parallel = parallel_,
          .replayed = spec_.model().moe().router_replay() ? &batch.tokens() : nullptr};
}

absl::StatusOr<std::optional<ClearedBatch>> Trainer::RunPasses(const v1::Batch& given,
                                                               Passes passes) {
  if (spec_.model().moe().router_replay())
    HONE_RETURN_IF_ERROR(CheckReplay(given.tokens(), base_.config));
  HONE_ASSIGN_OR_RETURN(auto cleared,
                        WithoutMissingImages(given, spec_.model().vlm(), *mesh().all));
  const v1::Batch& batch = cleared ? cleared->batch : given;
  HONE_RETURN_IF_ERROR(batcher_.Run(batch.tokens(), [&](const DealtBatch& dealt) -> absl::Status {
    HONE_ASSIGN_OR_RETURN(const RowImages images,
                          LoadImages(batch.tokens(), dealt.Of(mesh().data_rank()), base_.config));
    Scorer policy = PolicyFor(batch);
    if (!images.empty()) policy.images = &images;
    return passes(batch, dealt, std::move(policy));
  }));
  return cleared;
}

absl::Status Trainer::Accumulate(const v1::Batch& batch, const DealtBatch& dealt,
                                 const Scorer& policy, StepReport& report) const {
  report = {};
  const std::span<const MicroBatch> own = dealt.Of(mesh().data_rank());
  GradientJob job = loss_inputs_.JobFor(spec_, policy);
  job.budget = activations_;
  TokenValues values;
  HONE_ASSIGN_OR_RETURN(
      report.metrics,
      AccumulateGradients(job, batch.tokens(), own, spec_.token_export() ? &values : nullptr));
  for (const MicroBatch& micro : own) {
    report.rows += std::ssize(micro.tokens) / mesh().context->size();
    report.flops += FlopsOf(micro, flops_) / mesh().context->size();
  }
  if (!spec_.token_export()) return absl::OkStatus();
  values = GatherValues(values, dealt, mesh());
  return mesh().leads() ? ExportTokens(batch, dealt.all, values, spec_.output_dir())
                        : absl::OkStatus();
}

void Trainer::Update(const v1::Batch& batch, double lr, StepReport& report) {
  // With no gradient, momentum and weight decay alone would still move the weights.
  const bool learns = report.metrics.micro_batches() > 0 &&
                      !std::ranges::all_of(IdleSegments(batch.tokens(), spec_), std::identity());
  if (learns && !compressor_->compresses()) {
    SumOverReplicas(model_.parameters, *mesh().replicas, parallel_.reduce_type);
  }
  report.zero_grad_ratio = gradient_sample_.ZeroRatio(mesh().shards.get());
  if (!std::exchange(has_stepped_, true)) {
    report.metrics.set_hash_before(HashTrained(model_.parameters.MasterSlices(), mesh()));
  }
  if (learns) {
    compressor_->Exchange(batch.step());
    report.metrics.set_grad_norm(optimizer_->Step(lr));
    report.metrics.set_update_norm(optimizer_->update_norm());
  }
  if (!learns || !std::isfinite(report.metrics.grad_norm()))
    report.metrics.set_skipped(learns ? "not_finite" : "no_signal");
  if (model_.adapter) model_.adapter->Refresh();
}

void Trainer::CheckTransfers() const {
  if (mesh().all->size() == 1) return;
  const InPhase waiting(WorkPhase::kWaiting);
  QueuedWork(base_.backend.device).Await();
  mesh().Check();
  // Otherwise a rank would report a result that another had spoilt with what it failed to receive.
  MaxOver(*mesh().all, 0);
}

absl::StatusOr<StepReport> Trainer::Train(const v1::Batch& batch, double lr) {
  if (batch.step() != version_.step() + 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("got batch ", batch.step(), " after batch ", version_.step()));
  }
  const auto turn = host_.TakeTurn(base_.backend);
  const Stopwatch watch;
  StepReport report;
  v1::TrainMetrics& metrics = report.metrics;
  const auto accumulate = [&](const v1::Batch& usable, const DealtBatch& dealt,
                              const Scorer& policy) {
    return Accumulate(usable, dealt, policy, report);
  };
  HONE_ASSIGN_OR_RETURN(const auto cleared, RunPasses(batch, accumulate));
  Update(cleared ? cleared->batch : batch, lr, report);
  if (cleared)
    (*metrics.mutable_metrics())["missing_images"] = static_cast<double>(cleared->missing_images);
  CheckTransfers();
  report.compute_seconds = watch.seconds();
  HONE_RETURN_IF_ERROR(profiler_->EndStep(batch.step()));
  HONE_RETURN_IF_ERROR(run_files_->HandOver());
  metrics.set_lr(lr);
  if (const auto bytes = base_.backend.PeakBytes()) metrics.set_peak_device_bytes(*bytes);
  if (std::exchange(halved_, false)) metrics.set_micro_batch_tokens(batcher_.tokens());
  report.step = batch.step();
  report.micro_batch_tokens = batcher_.tokens();
  report.peak_flops = base_.backend.PeakFlops();
  report.parameter_bytes = model_.parameters.Bytes() + model_.base.bytes +
                           loss_inputs_.reference.bytes + loss_inputs_.teacher.bytes;
  report.optimizer_bytes = optimizer_->Bytes();
  version_.set_epoch(epoch_);
  version_.set_step(batch.step());
  return report;
}

absl::StatusOr<v1::BatchEvaluated> Trainer::Evaluate(const v1::Batch& batch) {
  const auto turn = host_.TakeTurn(base_.backend);
  v1::BatchEvaluated evaluated;
  const auto measure = [&](const v1::Batch& usable, const DealtBatch& dealt, Scorer policy) {
    policy.dropout = 0;
    evaluated = MeasureLoss(policy, usable.tokens(), dealt.Of(mesh().data_rank()));
    return absl::OkStatus();
  };
  HONE_RETURN_IF_ERROR(RunPasses(batch, measure).status());
  CheckTransfers();
  return evaluated;
}

absl::StatusOr<v1::BatchScored> Trainer::Score(const v1::Batch& batch) {
  const auto turn = host_.TakeTurn(base_.backend);
  std::vector<float> logprobs;
  const auto rescore = [&](const v1::Batch& usable, const DealtBatch& dealt, const Scorer& policy) {
    logprobs = RescoreForest(policy, usable.tokens(), dealt.Of(mesh().data_rank()));
    return absl::OkStatus();
  };
  HONE_RETURN_IF_ERROR(RunPasses(batch, rescore).status());
  CheckTransfers();
  v1::BatchScored scored;
  scored.set_step(batch.step());
  scored.mutable_logprobs()->Assign(logprobs.begin(), logprobs.end());
  return scored;
}

absl::StatusOr<v1::PublishedWeights> Trainer::Publish(bool served) {
  return publisher_.Publish(version_, served, model_.parameters, mesh());
}

void Trainer::Save(const v1::SaveCheckpoint& request, TrainerFiles::Done done) {
  RankState state = {model_.parameters.MasterSlices()};
  if (!spec_.ckpt().weights_only()) {
    state.optimizer = optimizer_->Slices();
    if (const auto& residuals = compressor_->residuals())
      state.residuals = LikeGradients(*residuals);
  }
  files_.Save(std::move(state), request.shared_folder(),
              [version = version_, done = std::move(done)](v1::CheckpointSaved saved) {
                *saved.mutable_version() = version;
                done(std::move(saved));
              });
}

absl::StatusOr<v1::ResultExported> Trainer::Export(const v1::ExportResult& request) const {
  HONE_RETURN_IF_ERROR(profiler_->EndRun());
  HONE_RETURN_IF_ERROR(run_files_->HandOver());
  v1::ResultExported exported;
  *exported.mutable_version() = version_;
  if (!request.has_shared_folder()) return exported;
  const NamedSlices weights = model_.parameters.MasterSlices();
  exported.set_hash(HashTrained(weights, mesh()));
  HONE_RETURN_IF_ERROR(files_.Export(weights, request));
  return exported;
}

}  // namespace hone
