#include "common/artifacts/checkpoint.h"

#include <fstream>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunPosition, step, cursor, next_group_id, schedule_origin,
                                   data_origin)

namespace {

namespace fs = std::filesystem;

constexpr int kCheckpointFormatVersion = 1;

absl::StatusOr<uint32_t> ChecksumFile(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string block(1 << 20, '\0');
  absl::crc32c_t crc{0};
  while (const size_t size = file.read(block.data(), std::ssize(block)).gcount()) {
    crc = absl::ExtendCrc32c(crc, {block.data(), size});
    NoteProgress();
  }
  if (!file.eof()) return absl::DataLossError("cannot read " + path.string());
  return static_cast<uint32_t>(crc);
}

}  // namespace

absl::Status CheckpointFolder::WriteManifest(const CheckpointManifest& contents) const {
  Json json = {{"format_version", kCheckpointFormatVersion}};
  json.update(Json(contents.position));
  json["inputs"] = contents.inputs;
  json["crc32c"] = contents.checksums;
  return WriteFileAtomically(manifest(), DumpJson(json, 2) + "\n");
}

absl::StatusOr<CheckpointManifest> CheckpointFolder::ReadManifest() const try {
  const absl::StatusOr<Json> json = ReadJsonObject(manifest());
  if (!json.ok()) return absl::DataLossError(json.status().message());
  if (const int version = json->at("format_version"); version != kCheckpointFormatVersion) {
    return BadInput(root_.string(), " has format ", version, ", and this build reads format ",
                    kCheckpointFormatVersion, "; use a later hone");
  }
  return CheckpointManifest{json->get<RunPosition>(), json->at("inputs").get<Fingerprints>(),
                            json->at("crc32c").get<Checksums>()};
} catch (const Json::exception&) {
  return absl::DataLossError(manifest().string() + " is not a checkpoint's manifest");
}

absl::StatusOr<CheckpointManifest> CheckpointFolder::Verify(bool with_optimizer) const {
  HONE_ASSIGN_OR_RETURN(CheckpointManifest contents, ReadManifest());
  for (const auto& [file, expected] : contents.checksums) {
    if (!file.starts_with("weights/") && !(with_optimizer && root_ / file == optimizer())) continue;
    HONE_ASSIGN_OR_RETURN(const uint32_t found, ChecksumFile(root_ / file));
    if (found != expected) return absl::DataLossError((root_ / file).string() + " is damaged");
  }
  return contents;
}

absl::StatusOr<Checksums> ChecksumFiles(const fs::path& folder) try {
  Checksums checksums;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    HONE_ASSIGN_OR_RETURN(checksums[entry.path().lexically_relative(folder)], ChecksumFile(entry));
  }
  return checksums;
} catch (const fs::filesystem_error& error) {
  return absl::DataLossError(error.what());
}

fs::path CheckpointPath(const fs::path& checkpoints, int64_t step) {
  return checkpoints / absl::StrCat("step_", step);
}

fs::path PartialPath(const fs::path& checkpoint) {
  return checkpoint.parent_path() / absl::StrCat(".", checkpoint.filename().string(), ".partial");
}

std::map<int64_t, CheckpointFolder> ListCheckpoints(const fs::path& checkpoints) {
  std::map<int64_t, CheckpointFolder> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints, error)) {
    int64_t step = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(entry.path().filename().string(), "step_"), &step) &&
        entry.path() == CheckpointPath(checkpoints, step)) {
      const CheckpointFolder folder(entry.path());
      // Another program's folder may have such a name.
      if (fs::exists(folder.manifest(), error) || fs::exists(folder.spec(), error))
        found.emplace(step, folder);
    }
  }
  return found;
}

}  // namespace hone
