// One run's rows in the journal: where it began, its data cursor, and the fate of every group.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "services/orchestrator/journal/database.h"
#include "services/orchestrator/sampling/run_record.h"

namespace hone {

// Where the user last started the run from. A recovery goes back no further.
struct RunOrigin {
  RunPosition position;  // after any `ckpt.skip_*`
  bool has_checkpoint = false;
  bool skips_optimizer = false;
  bool rebatched = false;  // the steps before it took another number of rows
};

struct JournalledRun {
  std::string spec_yaml;
  std::optional<RunOrigin> origin;  // absent until it has begun
  std::optional<v1::Run> ended;
  bool cancelled = false;
  int64_t recoveries = 0;
};

// Trainers lost since the run last took a new step.
struct Crashes {
  int64_t on_this_step = 0;
  int64_t in_all = 0;
};

// Each call is one transaction.
class RunJournal {
 public:
  RunJournal(Database& database, std::string run_id)
      : database_(database), id_(std::move(run_id)) {}

  absl::StatusOr<std::optional<JournalledRun>> Read();
  // Those that follow `position` with no gap.
  absl::StatusOr<std::vector<KeptBatch>> KeptAfter(const RunPosition& position);
  absl::StatusOr<Splits> ReadSplits();

  struct Start {
    std::string spec_yaml;
    std::optional<RunOrigin> origin;  // absent: it stays
    int64_t checkpoint_step = 0;
    RunPosition frontier;   // after the last kept batch. Later groups are issued again.
    bool recovers = false;  // and else the user's wish to cancel, and the crashes, are forgotten
  };
  absl::Status Begin(const Start& start);

  absl::Status GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor);
  absl::Status BatchCut(int64_t step, std::span<const Group> groups);
  absl::Status BatchKept(const KeptBatch& batch);
  absl::Status ForgetBatchesThrough(int64_t step);
  // `micro_batch_tokens` is 0 unless the trainer lowered it in this step.
  absl::Status BatchTrained(const v1::WeightVersion& version, int64_t micro_batch_tokens,
                            bool is_new);
  absl::Status NoteSplit(int64_t step, int64_t micro_batch_tokens);
  // `step` is 0 for a trainer that was loading.
  absl::StatusOr<Crashes> NoteCrash(int64_t step);

  // These three wait for the disk.
  absl::Status Sync() { return database_.Sync(); }
  absl::Status NoteCancel();
  // Groups that were not trained are dropped, with the run's final state as the reason.
  absl::Status End(const v1::Run& run);

 private:
  absl::Status SetOrigin(const RunOrigin& origin);

  Database& database_;
  const std::string id_;
};

}  // namespace hone
