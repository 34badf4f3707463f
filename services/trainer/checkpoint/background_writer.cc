#include "services/trainer/checkpoint/background_writer.h"

#include <sys/mman.h>

#include "common/artifacts/checkpoint.h"
#include "common/base/progress.h"

namespace hone {
namespace {

// Moves the tensors into one mapping, which goes back to the system with the last of them. The
// heap would keep that memory. Returns false, and changes nothing, if the host has no room.
bool CopyToHost(TrainerState& state) {
  constexpr int64_t kAlignment = 64;
  int64_t size = 0;
  for (const NamedTensors* tensors : {&state.weights, &state.optimizer}) {
    for (const auto& [name, tensor] : *tensors) size += RoundUp(tensor.nbytes(), kAlignment);
  }
  if (size > Backend().FreeBytes() / 2) return false;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return false;
  madvise(memory, size, MADV_HUGEPAGE);
  const Tensor bytes =
      at::from_blob(memory, {size}, [size](void* mapped) { munmap(mapped, size); }, at::kByte);
  int64_t offset = 0;
  for (NamedTensors* tensors : {&state.weights, &state.optimizer}) {
    for (auto& [name, tensor] : *tensors) {
      tensor = bytes.narrow(0, offset, tensor.nbytes())
                   .view(tensor.scalar_type())
                   .view(tensor.sizes())
                   .copy_(tensor);
      offset += RoundUp(tensor.nbytes(), kAlignment);
      NoteProgress();
    }
  }
  return true;
}

}  // namespace

void BackgroundWriter::Await() {
  const InPhase phase(WorkPhase::kWaiting);  // the other thread reports its own progress
  if (thread_.joinable()) thread_.join();
}

void BackgroundWriter::Write(TrainerState state, std::filesystem::path checkpoint, Done done) {
  Await();
  if (!CopyToHost(state)) return done(WriteNow(state, checkpoint));
  thread_ = std::jthread([this, state = std::move(state), checkpoint = std::move(checkpoint),
                          done = std::move(done), progress = WorkProgress::ForHelper()] {
    progress->FollowThisThread();
    const InPhase phase(WorkPhase::kSaving);
    const c10::InferenceMode no_autograd;
    done(WriteNow(state, checkpoint));
  });
}

v1::CheckpointSaved BackgroundWriter::WriteNow(const TrainerState& state,
                                               const std::filesystem::path& checkpoint) const {
  absl::StatusOr<Checksums> checksums;
  try {
    const absl::Status written = WriteState(state, base_, spec_, checkpoint);
    checksums = written.ok() ? ChecksumFiles(checkpoint) : written;
  } catch (const std::exception& error) {
    checksums = absl::InternalError(error.what());
  }
  v1::CheckpointSaved saved;
  if (checksums.ok()) {
    saved.mutable_checksums()->insert(checksums->begin(), checksums->end());
  } else {
    saved.set_error(checksums.status().message());
  }
  return saved;
}

}  // namespace hone
