#include "common/artifacts/checkpoint.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/tensor_pieces.h"

namespace hone {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunPosition, step, cursor, next_group_id, schedule_origin,
                                   data_origin)

namespace {

namespace fs = std::filesystem;

// A checkpoint has the lowest that can hold it, so that an earlier release opens what it can.
constexpr int kWholeFormat = 1;
constexpr int kShardedFormat = 2;
constexpr char kManifest[] = "checkpoint.json";
constexpr size_t kHexDigits = 8;

int FormatOf(const Checksums& files) {
  const auto is_shard = [](const std::string& file) {
    return absl::StrContains(file, kRankInfix) || file.starts_with(kResidualsPrefix);
  };
  return std::ranges::any_of(std::views::keys(files), is_shard) ? kShardedFormat : kWholeFormat;
}

Json ToJson(const BlockSums& sums) {
  std::string hex;
  for (const uint32_t block : sums.crc32c) absl::StrAppend(&hex, absl::Hex(block, absl::kZeroPad8));
  return {{"bytes", sums.bytes}, {"crc32c", hex}};
}

std::optional<BlockSums> FromJson(const Json& json) {
  BlockSums sums = {.bytes = json.at("bytes").get<int64_t>()};
  const auto hex = json.at("crc32c").get<std::string>();
  for (size_t at = 0; at < hex.size(); at += kHexDigits) {
    if (!absl::SimpleHexAtoi(hex.substr(at, kHexDigits), &sums.crc32c.emplace_back())) return {};
  }
  const int64_t blocks = sums.bytes / kBlockBytes + (sums.bytes % kBlockBytes == 0 ? 0 : 1);
  if (sums.bytes < 0 || std::ssize(sums.crc32c) != blocks) return {};
  return sums;
}

}  // namespace

fs::path CheckpointFolder::optimizer() const {
  const fs::path first = root_ / RankFile(kOptimizerStem, /*rank=*/0, /*ranks=*/2);
  std::error_code error;
  return fs::exists(first, error) ? first
                                  : root_ / RankFile(kOptimizerStem, /*rank=*/0, /*ranks=*/1);
}

absl::Status CheckpointFolder::WriteManifest(const CheckpointManifest& contents) const {
  Json json = {{"format_version", FormatOf(contents.checksums)}};
  json.update(Json(contents.position));
  json["inputs"] = contents.inputs;
  json["crc32c"] = contents.checksums;
  for (const auto& [file, sums] : contents.blocks) json["blocks"][file] = ToJson(sums);
  return WriteFileAtomically(manifest(), DumpJson(json, 2) + "\n");
}

absl::StatusOr<CheckpointManifest> ReadManifest(const Folder& checkpoint) {
  HONE_ASSIGN_OR_RETURN(const int64_t size, checkpoint.Size(kManifest));
  std::string text(size, '\0');
  HONE_RETURN_IF_ERROR(checkpoint.Read(kManifest, 0, text));
  const absl::Status damaged = absl::DataLossError((checkpoint.path() / kManifest).string() +
                                                   " is not a checkpoint's manifest");
  const Json json = ParseJson(text).value_or(Json());
  try {
    if (const int version = json.at("format_version");
        version != kWholeFormat && version != kShardedFormat) {
      return BadInput(checkpoint.path().string(), " has format ", version,
                      ", and this build reads formats up to ", kShardedFormat,
                      "; use a later hone");
    }
    CheckpointManifest manifest = {json.get<RunPosition>(), json.at("inputs").get<Fingerprints>(),
                                   json.at("crc32c").get<Checksums>()};
    for (const auto& [file, entry] : Member(json, "blocks").items()) {
      std::optional<BlockSums> sums = FromJson(entry);
      if (!sums || !manifest.checksums.contains(file)) return damaged;
      manifest.blocks[file] = *std::move(sums);
    }
    return manifest;
  } catch (const Json::exception&) {
    return damaged;
  }
}

absl::StatusOr<CheckpointManifest> CheckpointFolder::ReadManifest() const {
  return hone::ReadManifest(*Folder::Local(root_));
}

absl::StatusOr<CheckpointManifest> CheckpointFolder::Verify(bool with_optimizer) const {
  HONE_ASSIGN_OR_RETURN(CheckpointManifest contents, ReadManifest());
  for (const auto& [file, expected] : contents.checksums) {
    const bool optimizes = file.starts_with(kOptimizerStem) || file.starts_with(kResidualsPrefix);
    if (!file.starts_with(kWeightsPrefix) && !(with_optimizer && optimizes)) continue;
    HONE_ASSIGN_OR_RETURN(const BlockSums found, SumFile(*Folder::Local(root_), file));
    if (found.OfWholeFile() != expected ||
        (contents.blocks.contains(file) && contents.blocks.at(file) != found)) {
      return absl::DataLossError((root_ / file).string() + " is damaged");
    }
  }
  return contents;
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
