// Chooses the checkpoint that an attempt at a run starts from, and the steps that it replays.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "hone/v1/spec.pb.h"
#include "services/orchestrator/journal/run_journal.h"

namespace hone {

enum class StartMode : uint8_t {
  kFresh,
  kResume,   // the user asks for it, perhaps with other settings
  kRecover,  // nobody has asked for anything since the last attempt
};

struct StartPoint : RunOrigin {
  std::filesystem::path checkpoint;  // empty if there is none
  std::vector<std::string> warnings;
  // It carries on the journal's run. Otherwise it is a new origin, and replays nothing.
  bool continues = false;
  bool recovers = false;      // it continues, and unasked
  int64_t recorded_step = 0;  // the last that stays in the trace
  std::vector<KeptBatch> kept;
  Splits splits;
  std::set<int64_t> passed_over;  // later checkpoints that are whole, but lack the optimizer

  // After the last kept batch.
  RunPosition Frontier() const;
};

// Whether the journal's spec trains what this one does.
bool IsSameRun(const JournalledRun& earlier, const v1::RunSpec& spec);

// A new origin applies `ckpt.resume_step` and the `ckpt.skip_*` keys.
absl::StatusOr<StartPoint> ChooseStartPoint(const v1::RunSpec& spec, const Fingerprints& inputs,
                                            StartMode mode, RunJournal& journal);

}  // namespace hone
