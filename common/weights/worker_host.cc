#include "common/weights/worker_host.h"

#include "common/base/status.h"
#include "common/hub/model_folder.h"
#include "common/kernels/device_queue.h"
#include "common/model/random_init.h"
#include "common/spec/quantization.h"
#include "common/spec/validate.h"
#include "common/weights/base_weights.h"

namespace hone {
namespace {

absl::StatusOr<Backend> BackendFor(const v1::RunSpec& spec) {
  std::optional<at::DeviceType> device;
  if (spec.device() == v1::DEVICE_CPU) device = at::kCPU;
  if (spec.device() == v1::DEVICE_CUDA) device = at::kCUDA;
  std::optional<at::ScalarType> dtype;
  if (spec.model().dtype() == v1::DTYPE_FLOAT32) dtype = at::kFloat;
  if (spec.model().dtype() == v1::DTYPE_BFLOAT16) dtype = at::kBFloat16;
  KernelOptions options = {.fused = spec.model().kernels() != v1::KERNELS_ATEN,
                           .unproven = spec.model().kernels() == v1::KERNELS_FUSED,
                           .fp8 = spec.model().fp8()};
  if (spec.model().attn() == v1::ATTENTION_FLASH) options.attention = AttentionKind::kFlash;
  if (spec.model().attn() == v1::ATTENTION_CUDNN) options.attention = AttentionKind::kCudnn;
  if (spec.model().attn() == v1::ATTENTION_EAGER) options.attention = AttentionKind::kEager;
  if (spec.model().has_lora()) options.adapter_rank = spec.model().lora().rank();
  HONE_ASSIGN_OR_RETURN(Backend backend, ChooseBackend(device, dtype, options));
  HONE_RETURN_IF_ERROR(
      ValidateForDevice(spec, backend.device.is_cuda(), backend.dtype == at::kBFloat16));
  return backend;
}

absl::Status CheckKernelsFit(const v1::ModelSpec& model, const ModelConfig& config) {
  for (const int64_t width : {config.hidden, config.mlp, config.heads * config.head_dim,
                              2 * config.kv_heads * config.head_dim}) {
    if (!model.fp8() || width % 128 == 0) continue;
    return BadInput("model.fp8 needs layers whose sizes are multiples of 128, and this model has ",
                    width);
  }
  const int64_t largest = model.attn() == v1::ATTENTION_CUDNN ? 128 : 256;
  if ((model.attn() == v1::ATTENTION_CUDNN || model.attn() == v1::ATTENTION_FLASH) &&
      (config.head_dim % 8 != 0 || config.head_dim > largest)) {
    return BadInput("this model.attn needs heads whose size is a multiple of 8 up to ", largest,
                    ", and this model's are ", config.head_dim, ". Use auto.");
  }
  return absl::OkStatus();
}

const char* PrecisionName(v1::MatmulPrecision precision) {
  if (precision == v1::MATMUL_PRECISION_HIGHEST) return "highest";
  return precision == v1::MATMUL_PRECISION_MEDIUM ? "medium" : "high";
}

}  // namespace

v1::RunLoaded BaseModel::Describe() const {
  v1::RunLoaded loaded;
  loaded.set_device(backend.Describe());
  if (const auto flops = backend.PeakFlops()) loaded.set_peak_flops(*flops);
  return loaded;
}

absl::StatusOr<BaseModel> OpenBaseModel(const v1::RunSpec& spec) {
  const v1::ModelSpec& model = spec.model();
  const bool random = model.debug().random_init();
  BaseModel base;
  HONE_ASSIGN_OR_RETURN(base.backend, BackendFor(spec));
  if (base.backend.device.is_cuda()) {
    at::globalContext().setFloat32MatmulPrecision(PrecisionName(spec.matmul_precision()));
  }
  HONE_ASSIGN_OR_RETURN(const ModelFolder folder,
                        FetchModel(model.name(), model.revision(),
                                   random ? ModelFiles::kMetadata : ModelFiles::kAll));
  base.folder = folder.path;
  HONE_ASSIGN_OR_RETURN(base.config, ReadModelConfig(base.folder));
  HONE_RETURN_IF_ERROR(CheckKernelsFit(model, base.config));
  HONE_RETURN_IF_ERROR(CheckQuantization(spec, base.config));
  const bool nf4 = IsNf4(spec, base.config);
  BaseWeights weights;
  if (random) {
    weights.source = RandomModel(base.backend, spec.seed());
    if (nf4) weights = Quantized(weights.source, base.backend);
  } else {
    HONE_ASSIGN_OR_RETURN(weights, OpenBaseWeights(base.folder, base.config, base.backend, nf4));
  }
  base.source = std::move(weights.source);
  base.quantized = std::move(weights.quantized);
  if (model.has_lora()) {
    base.lora = {.rank = model.lora().rank(),
                 .scale = static_cast<float>(model.lora().alpha() / model.lora().rank())};
  }
  return base;
}

MemoryPlan WorkerHost::Plan(const BaseModel& base, const v1::RunSpec& spec) {
  std::call_once(measured_, [&] { free_bytes_ = base.backend.FreeBytes(); });
  return PlanMemory(base.config, spec,
                    {free_bytes_, base.backend.value_bytes(), base.backend.device.is_cuda()});
}

absl::StatusOr<std::shared_ptr<const Decoder>> WorkerHost::Frozen(const BaseModel& base) {
  const std::lock_guard lock(frozen_mutex_);
  std::shared_ptr<const Decoder> decoder = frozen_.lock();
  if (decoder && frozen_folder_ == base.folder) return decoder;
  HONE_ASSIGN_OR_RETURN(decoder, Decoder::Load(base.config, {.backend = base.backend,
                                                             .source = base.source,
                                                             .quantized = base.quantized}));
  // The other service reads it from another queue.
  QueuedWork(base.backend.device).Await();
  frozen_ = decoder;
  frozen_folder_ = base.folder;
  return decoder;
}

std::unique_lock<std::mutex> WorkerHost::TakeTurn(const Backend& backend) {
  return backend.device.is_cpu() ? std::unique_lock(turn_) : std::unique_lock<std::mutex>();
}

}  // namespace hone
