// What passes between a run and the driver of one attempt at it.
#pragma once

#include <atomic>
#include <optional>
#include <variant>

#include "common/service/mailbox.h"
#include "hone/v1/runs.pb.h"
#include "services/orchestrator/sampling/links.h"
#include "services/orchestrator/workers/worker.h"

namespace hone {

struct RunOptions {
  // How long a run goes without:
  double join_seconds = 120;       // its first trainer and rollout server
  double rejoin_seconds = 120;     // one that it has lost, or a trainer to finish a cancel with
  double full_disk_seconds = 600;  // room on the disk
  // A submitted run waits for workers for as long as it takes, unless it is cancelled.
  bool submitted = false;
  bool discard_result = false;
  bool evaluate = false;  // and do not train
};

// Set from any thread, which then wakes the inbox.
struct Wishes {
  std::atomic<bool> cancel = false;
  std::atomic<bool> suspend = false;  // save a checkpoint, and leave the rest to a later process
};

struct Letter {
  int64_t attempt = 0;  // one for an earlier attempt is thrown away
  std::variant<std::monostate, WorkerNews, Callback> content;
};
using RunInbox = Mailbox<Letter>;

struct AttemptEnd {
  enum class Cause : uint8_t { kFinal, kWorkerLost, kDiskFull, kHandedOver };

  // Final, unless the disk is full.
  static AttemptEnd Failure(v1::RunError error);

  Cause cause = Cause::kFinal;
  v1::RunState state = v1::RUN_STATE_FAILED;  // if it is final
  std::optional<v1::RunError> error;
  std::optional<int64_t> crashed_step;  // that the worker may have been lost to; 0 is the loading
  bool shared = false;                  // with other runs, whose work may be to blame
};

v1::RunError ToRunError(const absl::Status& status);
// By its text, since it may come from another process or a library.
bool IsDiskFull(std::string_view message);

}  // namespace hone
