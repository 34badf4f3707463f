#include "common/artifacts/resume_point.h"

#include <ranges>

#include "absl/strings/str_join.h"
#include "common/artifacts/run_folder.h"
#include "common/base/status.h"

namespace hone {

absl::StatusOr<std::optional<ResumePoint>> FindResumePoint(const v1::RunSpec& spec) {
  const std::filesystem::path folder = CheckpointsOf(spec);
  const std::map<int64_t, CheckpointFolder> checkpoints = ListCheckpoints(folder);
  const int64_t wanted = spec.ckpt().resume_step();
  if (wanted >= 0 && !checkpoints.contains(wanted)) {
    const auto steps = std::views::keys(checkpoints);
    return BadInput("ckpt.resume_step is ", wanted, ", but ", folder.string(), " has ",
                    checkpoints.empty()
                        ? "no checkpoint"
                        : "only the steps " + absl::StrJoin(steps.begin(), steps.end(), ", "));
  }
  std::vector<std::string> damaged;
  for (const auto& [step, checkpoint] : std::views::reverse(checkpoints)) {
    if (wanted >= 0 && step != wanted) continue;
    absl::StatusOr<CheckpointManifest> manifest = checkpoint.Verify(!spec.ckpt().skip_optimizer());
    if (manifest.ok() && manifest->position.step == step) {
      return ResumePoint{checkpoint, *std::move(manifest), std::move(damaged)};
    }
    if (IsBadInput(manifest.status())) return manifest.status();
    damaged.emplace_back(manifest.ok() ? checkpoint.root().string() + " holds another step"
                                       : manifest.status().message());
  }
  if (damaged.empty()) return std::nullopt;
  return BadInput("there is no whole checkpoint to go on from: ", absl::StrJoin(damaged, "; "));
}

}  // namespace hone
