#include "common/weights/transfer/loose_thread.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include <system_error>
#include <thread>

#include "common/base/progress.h"
#include "common/kernels/device_queue.h"
#include "common/service/run_guard.h"

namespace hone {

LooseThread::LooseThread(c10::Device device) {
  std::thread([device, jobs = jobs_, stop = stop_.get_token(),
               progress = WorkProgress::ForHelper()] {
    progress->FollowThisThread();
    const c10::InferenceMode no_autograd;
    at::internal::lazy_init_num_threads();  // which would otherwise undo the next line
    if (device.is_cpu()) omp_set_num_threads(1);
    UseOwnQueue(device, /*urgent=*/false);
    while (const Job job = *jobs->Pop(absl::InfiniteDuration())) job(stop);
  }).detach();
}

LooseThread::~LooseThread() {
  jobs_->Push(nullptr);
  try {
    // The request aborts communicators, and NCCL may take its time over that.
    std::thread([stop = stop_]() mutable { stop.request_stop(); }).detach();
  } catch (const std::system_error&) {
    // No thread can be started while a worker executes itself again.
    stop_.request_stop();
  }
}

absl::Status Caught(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return absl::UnavailableError(Describe(error));
  }
}

}  // namespace hone
