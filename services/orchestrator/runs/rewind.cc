#include "services/orchestrator/runs/rewind.h"

#include "common/artifacts/resume_point.h"
#include "common/artifacts/run_folder.h"
#include "common/artifacts/trace.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/spec/load.h"
#include "re2/re2.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

const LazyRE2 kTrainingData = {R"((environments\[\d+\]\.)?data\.path)"};

RunPosition Skipped(RunPosition position, const v1::CheckpointSpec& ckpt) {
  if (ckpt.skip_scheduler()) position.schedule_origin = position.step;
  if (ckpt.skip_dataloader()) {
    position.cursor = 0;
    position.data_origin = position.step;
  }
  if (ckpt.skip_progress()) {
    position.schedule_origin -= position.step;
    position.data_origin -= position.step;
    position.step = 0;
  }
  return position;
}

Rewound GoOnFrom(const ResumePoint& point, const v1::RunSpec& spec, const Fingerprints& inputs) {
  Rewound rewound = {.checkpoint = point.folder.root()};
  const v1::RunSpec saved = LoadSpec(point.folder.spec()).value_or(spec);
  const auto data_of = [](Fingerprints fingerprints) {
    std::erase_if(fingerprints,
                  [](const auto& entry) { return !RE2::FullMatch(entry.first, *kTrainingData); });
    return fingerprints;
  };
  v1::CheckpointSpec skips = spec.ckpt();
  if (data_of(point.manifest.inputs) != data_of(inputs) ||
      saved.data().max_samples() != spec.data().max_samples()) {
    skips.set_skip_dataloader(true);
    rewound.warnings.emplace_back("the data has changed, so it is read from its first epoch");
  }
  if (spec.scheduler().type() != v1::SCHEDULER_TYPE_CONSTANT &&
      (saved.max_steps() != spec.max_steps() || saved.epochs() != spec.epochs())) {
    rewound.warnings.emplace_back(
        "the steps so far followed the schedule of another length; --restart gives one whole "
        "schedule");
  }
  rewound.position = Skipped(point.manifest.position, skips);
  rewound.rebatched = saved.batch_size() != spec.batch_size() ||
                      saved.rollout().prompts_per_step() != spec.rollout().prompts_per_step();
  return rewound;
}

// A run that counts from 0 again needs a checkpoint there, in case it dies before the next.
absl::StatusOr<fs::path> CopyAsStepZero(const ResumePoint& point, const RunPosition& position) {
  const fs::path target = CheckpointPath(point.folder.root().parent_path(), 0);
  const fs::path partial = PartialPath(target);
  fs::remove_all(partial);
  fs::copy(point.folder.root(), partial, fs::copy_options::recursive);
  HONE_RETURN_IF_ERROR(CheckpointFolder(partial).WriteManifest(
      {position, point.manifest.inputs, point.manifest.checksums}));
  if (fs::exists(target)) HONE_RETURN_IF_ERROR(RenameDurably(target, AsidePath(target)));
  HONE_RETURN_IF_ERROR(RenameDurably(partial, target));
  return target;
}

// `chosen`: the user asked to go back, and so the steps to come need not repeat those.
absl::Status SetLaterStepsAside(const RunFolder& folder, int64_t step, bool chosen,
                                Rewound& rewound) {
  const Trace trace = ReadTrace(folder.trace()).value_or(Trace());
  const bool went_further = trace.last_step() > step;
  std::vector<fs::path> later;
  static const LazyRE2 kNumbered = {R"((?:step|eval)_(\d+)(?:\.jsonl)?)"};
  for (const fs::path& parent : {folder.rollouts(), folder.token_exports()}) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(parent, absent)) {
      int64_t number = 0;
      if (RE2::FullMatch(entry.path().filename().string(), *kNumbered, &number) && number > step) {
        later.push_back(entry.path());
      }
    }
  }
  for (const fs::path& result : {folder.adapter(), folder.model(), folder.merged()}) {
    const bool ended = trace.state != v1::RUN_STATE_UNSPECIFIED;
    if (went_further && (chosen || ended) && fs::exists(result)) later.push_back(result);
  }
  if (!went_further || (later.empty() && !chosen)) return absl::OkStatus();

  const fs::path aside = AsidePath(folder.root() / "steps");
  HONE_RETURN_IF_ERROR(MakeFolders(aside));
  fs::copy(folder.trace(), aside);
  for (const fs::path& path : later) fs::rename(path, aside / path.filename());
  rewound.warnings.push_back(
      absl::StrCat("what came after step ", step, " is now in ", aside.string()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Rewound> Rewind(const v1::RunSpec& spec, const Fingerprints& inputs) try {
  HONE_ASSIGN_OR_RETURN(const std::optional<ResumePoint> point, FindResumePoint(spec));
  Rewound rewound;
  if (point) {
    rewound = GoOnFrom(*point, spec, inputs);
    for (const std::string& damage : point->damaged)
      rewound.warnings.push_back(damage + ", so an earlier checkpoint is used");
    if (rewound.position.step != point->manifest.position.step) {
      HONE_ASSIGN_OR_RETURN(rewound.checkpoint, CopyAsStepZero(*point, rewound.position));
    }
  }
  const int64_t step = rewound.position.step;
  const bool chosen = spec.ckpt().resume_step() >= 0 || spec.ckpt().skip_progress();
  const RunFolder folder(spec.output_dir());
  HONE_RETURN_IF_ERROR(SetLaterStepsAside(folder, step, chosen, rewound));
  for (const auto& [number, checkpoint] : ListCheckpoints(CheckpointsOf(spec))) {
    if (number > step)
      HONE_RETURN_IF_ERROR(RenameDurably(checkpoint.root(), AsidePath(checkpoint.root())));
  }
  folder.RemoveWorkInProgress();
  return rewound;
} catch (const fs::filesystem_error& error) {
  return absl::InternalError(error.what());
}

}  // namespace hone
