#include "services/trainer/profiler.h"

#include <torch/csrc/autograd/profiler_kineto.h>

#include "common/base/files.h"
#include "common/base/status.h"

#ifdef HONE_CUDA
#include <torch/csrc/cuda/memory_snapshot.h>
#endif

namespace hone {
namespace {

namespace kineto = torch::autograd::profiler;

void StartTrace(const Backend& backend) {
  kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
  config.experimental_config.profile_all_threads = true;
  std::set activities = {kineto::ActivityType::CPU};
  if (backend.device.is_cuda()) activities.insert(kineto::ActivityType::CUDA);
  kineto::prepareProfiler(config, activities);
  kineto::enableProfiler(config, activities);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> Profiler::Start(const v1::RunSpec& spec,
                                                          const Backend& backend) {
  auto profiler = std::make_unique<Profiler>();
  if (!spec.memory_profiler_path().empty()) {
    profiler->memory_folder_ = spec.memory_profiler_path();
    HONE_RETURN_IF_ERROR(MakeFolders(profiler->memory_folder_));
#ifdef HONE_CUDA
    constexpr size_t kRecentEvents = 100'000;
    // There is no Python stack to record, and C++ ones take minutes to symbolize.
    torch::cuda::_record_memory_history(std::optional<std::string>("all"), /*context=*/std::nullopt,
                                        /*stacks=*/"python", kRecentEvents);
#endif
  }
  if (!spec.trace_path().empty()) {
    HONE_RETURN_IF_ERROR(MakeFolders(spec.trace_path()));
    StartTrace(backend);
    profiler->trace_folder_ = spec.trace_path();
  }
  return profiler;
}

Profiler::~Profiler() {
  try {
    if (!trace_folder_.empty()) kineto::disableProfiler();
#ifdef HONE_CUDA
    if (!memory_folder_.empty()) torch::cuda::_record_memory_history(std::optional<std::string>());
#endif
  } catch (const c10::Error&) {  // the device has failed, which is why the run ends
  }
}

absl::Status Profiler::EndStep([[maybe_unused]] int64_t step) const {
#ifdef HONE_CUDA
  if (!memory_folder_.empty()) {
    return WriteFileAtomically(memory_folder_ / absl::StrCat("step_", step, ".pickle"),
                               torch::cuda::_memory_snapshot_pickled());
  }
#endif
  return absl::OkStatus();
}

absl::Status Profiler::EndRun() {
  if (trace_folder_.empty()) return absl::OkStatus();
  const std::filesystem::path file = std::exchange(trace_folder_, {}) / "trace.json";
  kineto::disableProfiler()->save(file);
  std::error_code error;
  if (std::filesystem::exists(file, error)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("trace_path: cannot write ", file.string()));
}

}  // namespace hone
