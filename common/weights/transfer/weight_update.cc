#include "common/weights/transfer/weight_update.h"

#include <ATen/Parallel.h>

#include <atomic>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/weights/transfer/delta_code.h"
#include "common/weights/transfer/weight_hash.h"
#include "hone/v1/weight_updates.pb.h"

namespace hone {
namespace {

// Of a snapshot's size. fp32 weights that all move a little would take a half, and be slow to code.
constexpr double kLargestDelta = 0.4;

absl::Status Apply(const WeightDelta& delta, const WeightImage& image) {
  const std::vector<Tensor> buckets = image.Buckets();
  std::atomic<bool> fits = buckets.size() == delta.code_bytes.size();
  const std::vector<Tensor> codes = delta.codes.split_with_sizes(delta.code_bytes);
  at::parallel_for(0, fits ? std::ssize(buckets) : 0, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (!ApplyChanges({codes[i].const_data_ptr<uint8_t>(), codes[i].nbytes()}, buckets[i])) {
        fits = false;
      }
    }
  });
  return fits ? absl::OkStatus() : absl::DataLossError("the delta is damaged");
}

}  // namespace

void DeltaCoder::Add(const Tensor& before, const Tensor& after) {
  for (int64_t begin = 0; delta_ && begin < after.numel(); begin += kBucketBytes) {
    const Tensor from = before.slice(0, begin, begin + kBucketBytes);
    const Tensor to = after.slice(0, begin, begin + kBucketBytes);
    seen_bytes_ += to.numel();
    const int64_t room = static_cast<int64_t>(kLargestDelta * seen_bytes_) + slack_ - coded_bytes_;
    if (EstimateCodeBytes(from, to) > room) return delta_.reset();
    const int64_t bytes = codes_.emplace_back(CodeChanges(from, to)).numel();
    if (bytes > room) return delta_.reset();
    delta_->code_bytes.push_back(bytes);
    coded_bytes_ += bytes;
  }
}

std::optional<WeightDelta> DeltaCoder::Finish() && {
  if (delta_) delta_->codes = at::cat(codes_);
  return std::move(delta_);
}

absl::StatusOr<WeightUpdate> WeightUpdate::For(const v1::WeightManifest& manifest,
                                               at::Device device, int64_t most_delta_bytes) {
  HONE_RETURN_IF_ERROR(CheckWeightFormat(manifest.format_version()));
  WeightUpdate update = {manifest.version(), manifest.hash()};
  std::vector<PlacedTensor> tensors;
  for (const v1::WeightTensor& tensor : manifest.tensors()) {
    HONE_ASSIGN_OR_RETURN(const at::ScalarType type, TypeNamed(tensor.dtype()));
    tensors.push_back({tensor.name(), type, {tensor.shape().begin(), tensor.shape().end()}});
  }
  if (!tensors.empty()) {
    update.snapshot = WeightImage::Allocate(WeightLayout::Of(std::move(tensors)), device);
  }
  for (const v1::WeightDelta& delta : manifest.deltas()) {
    int64_t total = 0;
    for (const int64_t bytes : delta.code_bytes()) {
      if (bytes < 0 || bytes > most_delta_bytes - total) {
        return absl::DataLossError("the delta is larger than the weights that it is for");
      }
      total += bytes;
    }
    update.deltas.push_back({delta.base_step(),
                             {delta.code_bytes().begin(), delta.code_bytes().end()},
                             at::empty({total}, at::kByte)});
  }
  return update;
}

v1::WeightManifest WeightUpdate::Manifest() const {
  v1::WeightManifest manifest;
  manifest.set_format_version(kWeightFormatVersion);
  *manifest.mutable_version() = version;
  manifest.set_hash(hash.value());
  for (size_t i = 0; i < snapshot.parts.size(); ++i) {
    for (const PlacedTensor& placed : snapshot.layout->parts[i].tensors) {
      v1::WeightTensor& tensor = *manifest.add_tensors();
      tensor.set_name(placed.name);
      tensor.set_dtype(TypeName(placed.type));
      tensor.mutable_shape()->Assign(placed.shape.begin(), placed.shape.end());
    }
  }
  for (const WeightDelta& delta : deltas) {
    v1::WeightDelta& listed = *manifest.add_deltas();
    listed.set_base_step(delta.base_step);
    listed.mutable_code_bytes()->Assign(delta.code_bytes.begin(), delta.code_bytes.end());
  }
  return manifest;
}

std::vector<Tensor> WeightUpdate::Buffers() const {
  std::vector<Tensor> buffers = snapshot.parts;
  for (const WeightDelta& delta : deltas) {
    if (delta.codes.numel() > 0) buffers.push_back(delta.codes);
  }
  return buffers;
}

int64_t WeightUpdate::bytes() const {
  int64_t total = 0;
  for (const Tensor& buffer : Buffers()) total += buffer.numel();
  return total;
}

absl::Status WeightUpdate::ApplyTo(WeightImage& held) const {
  WeightImage image = std::exchange(held, {});
  if (snapshot.empty()) {
    const int64_t step = image.version.step();
    const auto first = std::ranges::find(deltas, step, &WeightDelta::base_step);
    if (image.empty() || (first == deltas.end() && step != version.step())) {
      return absl::DataLossError("this server does not hold the weights that the delta is for");
    }
    for (auto delta = first; delta != deltas.end(); ++delta) {
      HONE_RETURN_IF_ERROR(Apply(*delta, image));
    }
  } else {
    image = snapshot;
  }
  image.version = version;
  image.hash = HashImage(image);
  if (hash && image.hash != *hash) {
    return absl::DataLossError(
        absl::StrFormat("the weights of step %d came out with hash %016x, not the trainer's %016x",
                        version.step(), image.hash, *hash));
  }
  held = std::move(image);
  return absl::OkStatus();
}

}  // namespace hone
