#include "common/weights/transfer/weight_files.h"

#include <ATen/Parallel.h>

#include <fstream>

#include "common/base/files.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/weights/safetensors.h"
#include "hone/v1/weight_updates.pb.h"

namespace hone {
namespace {

constexpr uint64_t kLongestManifest = 1 << 24;

std::string Stem(const WeightImage& image, const std::filesystem::path& folder) {
  return folder / absl::StrCat("step_", image.version.step(), ".epoch_", image.version.epoch());
}

bool ReadInto(std::ifstream& file, const Tensor& buffer) {
  file.read(static_cast<char*>(buffer.data_ptr()), static_cast<int64_t>(buffer.nbytes()));
  NoteProgress();
  return file.good();
}

absl::StatusOr<WeightUpdate> ReadSnapshot(const v1::PublishedWeights& weights, at::Device device) {
  std::vector<std::string> paths = {weights.snapshot_path()};
  std::ranges::copy(weights.more_snapshot_paths(), std::back_inserter(paths));
  TensorIndex index;
  for (const std::string& path : paths) {
    absl::StatusOr<TensorIndex> header = ReadSafetensorsHeader(path);
    if (!header.ok()) return absl::DataLossError(header.status().message());
    index.merge(*header);
  }
  std::vector<PlacedTensor> tensors;
  for (const auto& [name, entry] : index) {
    HONE_ASSIGN_OR_RETURN(const at::ScalarType type, TypeNamed(entry.dtype));
    tensors.push_back({name, type, entry.shape});
  }
  WeightUpdate update = {.version = weights.version(),
                         .snapshot = WeightImage::Allocate(WeightLayout::Of(tensors), device)};
  if (weights.has_hash()) update.hash = weights.hash();
  const NamedTensors views = update.snapshot.Views();
  for (const std::string& path : paths) {
    std::ifstream file(path, std::ios::binary);
    for (const auto& [name, entry] : index) {
      if (entry.file.native() != path) continue;
      file.seekg(entry.offset);
      if (!ReadInto(file, views.at(name)))
        return absl::DataLossError(path + ": cannot read " + name);
    }
  }
  return update;
}

absl::StatusOr<WeightUpdate> ReadDelta(const std::string& path, int64_t most_bytes) {
  const auto broken = [&] { return absl::DataLossError(path + " is missing or damaged"); };
  std::ifstream file(path, std::ios::binary);
  uint64_t length = 0;
  if (!file.read(reinterpret_cast<char*>(&length), sizeof(length)) || length > kLongestManifest) {
    return broken();
  }
  std::string text(length, '\0');
  v1::WeightManifest manifest;
  if (!file.read(text.data(), std::ssize(text)) || !manifest.ParseFromString(text) ||
      manifest.tensors_size() > 0 || manifest.deltas_size() != 1) {
    return broken();
  }
  HONE_ASSIGN_OR_RETURN(WeightUpdate update, WeightUpdate::For(manifest, at::kCPU, most_bytes));
  if (!ReadInto(file, update.deltas[0].codes)) return broken();
  return update;
}

}  // namespace

v1::PublishedWeights DescribeWeights(const WeightImage& image) {
  v1::PublishedWeights weights;
  *weights.mutable_version() = image.version;
  weights.set_format_version(kWeightFormatVersion);
  weights.set_hash(image.hash);
  weights.set_snapshot_bytes(image.layout->bytes);
  weights.set_update_bytes(image.layout->bytes);
  return weights;
}

absl::StatusOr<v1::PublishedWeights> WriteSnapshot(const WeightImage& image,
                                                   const std::filesystem::path& folder,
                                                   int64_t shard_bytes) {
  std::vector<NamedTensors> shards;
  for (int64_t i = 0, filled = 0; i < std::ssize(image.parts); ++i) {
    const PartLayout& part = image.layout->parts[i];
    if (shards.empty() || part.bytes > shard_bytes - filled) {
      shards.emplace_back();
      filled = 0;
    }
    filled += part.bytes;
    for (const PlacedTensor& tensor : part.tensors) {
      shards.back()[tensor.name] = tensor.ViewIn(image.parts[i]);
    }
  }
  const auto path_of = [&](int64_t shard) {
    return absl::StrCat(Stem(image, folder), shard > 0 ? absl::StrCat(".", shard + 1) : "",
                        ".safetensors");
  };
  std::vector<absl::Status> written(shards.size());
  at::parallel_for(0, std::ssize(shards), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) written[i] = WriteSafetensors(shards[i], path_of(i));
  });
  for (const absl::Status& status : written) HONE_RETURN_IF_ERROR(status);
  v1::PublishedWeights weights = DescribeWeights(image);
  weights.set_snapshot_path(path_of(0));
  for (int64_t i = 1; i < std::ssize(shards); ++i) weights.add_more_snapshot_paths(path_of(i));
  return weights;
}

absl::StatusOr<v1::PublishedWeights> WriteDelta(const WeightImage& result, const WeightDelta& delta,
                                                const std::filesystem::path& folder) {
  const WeightUpdate update = {.version = result.version, .hash = result.hash, .deltas = {delta}};
  const std::string manifest = update.Manifest().SerializeAsString();
  const uint64_t length = manifest.size();
  const std::string_view pieces[] = {
      {reinterpret_cast<const char*>(&length), sizeof(length)},
      manifest,
      {static_cast<const char*>(delta.codes.const_data_ptr()), delta.codes.nbytes()}};
  v1::PublishedWeights weights = DescribeWeights(result);
  weights.set_delta_path(Stem(result, folder) + ".delta");
  weights.set_base_step(delta.base_step);
  weights.set_update_bytes(update.bytes());
  HONE_RETURN_IF_ERROR(WriteFileAtomically(weights.delta_path(), pieces));
  return weights;
}

absl::StatusOr<int64_t> ReadWeights(const v1::PublishedWeights& weights, at::Device device,
                                    WeightImage& held) {
  WeightImage image = std::exchange(held, {});
  HONE_RETURN_IF_ERROR(CheckWeightFormat(weights.format_version()));
  if (!weights.has_delta_path()) image = {};  // before its successor takes memory
  HONE_ASSIGN_OR_RETURN(WeightUpdate update,
                        weights.has_delta_path()
                            ? ReadDelta(weights.delta_path(), weights.snapshot_bytes())
                            : ReadSnapshot(weights, device));
  update.version = weights.version();  // which no hash covers in a file
  HONE_RETURN_IF_ERROR(update.ApplyTo(image));
  held = std::move(image);
  return update.bytes();
}

}  // namespace hone
