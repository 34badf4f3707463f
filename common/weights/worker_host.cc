#include "common/weights/worker_host.h"

#include "common/base/status.h"
#include "common/kernels/device_queue.h"

namespace hone {

MemoryPlan WorkerHost::Plan(const BaseModel& base, const v1::RunSpec& spec) {
  std::call_once(measured_, [&] { free_bytes_ = base.backend.FreeBytes(); });
  return PlanMemory(base.config, base.lora, spec,
                    {free_bytes_, base.backend.value_bytes(), base.backend.device.is_cuda(),
                     Backend().FreeBytes()},
                    base.teacher);
}

absl::StatusOr<std::shared_ptr<const Decoder>> WorkerHost::Frozen(const BaseModel& base) {
  const std::lock_guard lock(frozen_mutex_);
  std::shared_ptr<const Decoder> decoder = frozen_.lock();
  if (decoder && frozen_folder_ == base.folder) return decoder;
  HONE_ASSIGN_OR_RETURN(decoder, Decoder::Load(base.config, base.FrozenLoader()));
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
