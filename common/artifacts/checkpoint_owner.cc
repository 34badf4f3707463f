#include "common/artifacts/checkpoint_owner.h"

#include "absl/strings/str_split.h"
#include "common/artifacts/checkpoint.h"
#include "common/artifacts/run_folder.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

std::filesystem::path OwnerFile(const v1::RunSpec& spec) {
  return CheckpointsOf(spec) / ".hone-owner";
}

// The run's id, and its folder.
std::pair<std::string, std::string> ReadOwner(const v1::RunSpec& spec) {
  return absl::StrSplit(ReadFile(OwnerFile(spec)).value_or(""), absl::MaxSplits(' ', 1));
}

}  // namespace

bool OwnsCheckpoints(const v1::RunSpec& spec) {
  const std::string id = ReadOwner(spec).first;
  return spec.ckpt().output_dir().empty() || id.empty() || id == RunFolder(spec.output_dir()).Id();
}

absl::Status CheckNoOtherOwner(const v1::RunSpec& spec) {
  if (OwnsCheckpoints(spec) || ListCheckpoints(CheckpointsOf(spec)).empty())
    return absl::OkStatus();
  const auto [id, folder] = ReadOwner(spec);
  if (RunFolder(folder).Id() != id) return absl::OkStatus();
  return BadInput("ckpt.output_dir: ", spec.ckpt().output_dir(),
                  " holds the checkpoints of the run in ", folder,
                  "; choose another, and to start from one of those, copy its step_N folder there");
}

absl::Status ClaimCheckpoints(const v1::RunSpec& spec) {
  HONE_RETURN_IF_ERROR(CheckNoOtherOwner(spec));
  return WriteFileAtomically(
      OwnerFile(spec), absl::StrCat(RunFolder(spec.output_dir()).Id(), " ", spec.output_dir()));
}

}  // namespace hone
