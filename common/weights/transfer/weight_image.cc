#include "common/weights/transfer/weight_image.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/weights/transfer/block_fp8.h"

namespace hone {
namespace {

constexpr int64_t kAlignment = 64;
constexpr std::pair<std::string_view, at::ScalarType> kTypes[] = {
    {"F32", at::kFloat}, {"BF16", at::kBFloat16}, {"F8_E4M3", at::kFloat8_e4m3fn}};

absl::StatusOr<Tensor> Find(const NamedTensors& tensors, const std::string& name,
                            at::IntArrayRef shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) return absl::DataLossError("the new weights have no tensor " + name);
  if (found->second.sizes() == shape) return found->second;
  return absl::DataLossError(absl::StrCat("the new weights' ", name, " has shape [",
                                          absl::StrJoin(found->second.sizes(), ", "), "], not [",
                                          absl::StrJoin(shape, ", "), "]"));
}

}  // namespace

int64_t PlacedTensor::bytes() const {
  return c10::multiply_integers(shape) * static_cast<int64_t>(c10::elementSize(type));
}

int64_t PlacedTensor::padded_bytes() const { return RoundUp(bytes(), kAlignment); }

Tensor PlacedTensor::ViewIn(const Tensor& part) const {
  return part.narrow(0, offset, bytes()).view(type).view(shape);
}

Tensor PartLayout::Allocate(const at::TensorOptions& options) const {
  Tensor part = at::empty({bytes}, options.dtype(at::kByte));
  for (const PlacedTensor& tensor : tensors) {
    const int64_t padding = tensor.padded_bytes() - tensor.bytes();
    if (padding > 0) part.narrow(0, tensor.offset + tensor.bytes(), padding).zero_();
  }
  return part;
}

std::shared_ptr<const WeightLayout> WeightLayout::Of(std::vector<PlacedTensor> tensors) {
  std::ranges::sort(tensors, {}, &PlacedTensor::name);
  auto layout = std::make_shared<WeightLayout>();
  for (PlacedTensor& tensor : tensors) {
    const int64_t size = tensor.padded_bytes();
    if (layout->parts.empty() || layout->parts.back().bytes + size > kBucketBytes) {
      layout->parts.emplace_back();
    }
    PartLayout& part = layout->parts.back();
    tensor.offset = std::exchange(part.bytes, part.bytes + size);
    part.tensors.push_back(std::move(tensor));
    layout->bytes += size;
  }
  return layout;
}

WeightImage WeightImage::Allocate(std::shared_ptr<const WeightLayout> layout, at::Device device) {
  WeightImage image = {.layout = std::move(layout)};
  for (const PartLayout& part : image.layout->parts) {
    image.parts.push_back(part.Allocate(HostBytesFor(device)));
  }
  return image;
}

std::vector<Tensor> WeightImage::Buckets() const {
  std::vector<Tensor> buckets;
  for (const Tensor& part : parts) {
    std::ranges::move(part.split(kBucketBytes), std::back_inserter(buckets));
  }
  return buckets;
}

NamedTensors WeightImage::Views() const {
  NamedTensors views;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const PlacedTensor& tensor : layout->parts[i].tensors) {
      views[tensor.name] = tensor.ViewIn(parts[i]);
    }
  }
  return views;
}

TensorSource WeightImage::Source(at::Device device) const {
  return [views = Views(), device](const std::string& name,
                                   at::IntArrayRef shape) -> absl::StatusOr<Tensor> {
    HONE_ASSIGN_OR_RETURN(Tensor tensor, Find(views, name, shape));
    if (tensor.scalar_type() != at::kFloat8_e4m3fn) return tensor;
    HONE_ASSIGN_OR_RETURN(const Tensor scales, Find(views, ScalesName(name), ScalesShape(shape)));
    return Widen({tensor.to(device), scales.to(device)});
  };
}

at::TensorOptions HostBytesFor(at::Device device) {
  return at::dtype(at::kByte).pinned_memory(!device.is_cpu());
}

std::string_view TypeName(at::ScalarType type) {
  const auto* known = std::ranges::find(kTypes, type, [](auto& pair) { return pair.second; });
  TORCH_CHECK(known != std::end(kTypes), "weights cannot travel as ", type);
  return known->first;
}

absl::StatusOr<at::ScalarType> TypeNamed(std::string_view name) {
  const auto* known = std::ranges::find(kTypes, name, [](auto& pair) { return pair.first; });
  if (known != std::end(kTypes)) return known->second;
  return absl::DataLossError(absl::StrCat("the new weights have a tensor of type ", name));
}

absl::Status CheckWeightFormat(int32_t version) {
  if (version == kWeightFormatVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the new weights are in format ", version, ", and this hone reads format ",
                   kWeightFormatVersion, "; run one version of hone on all workers"));
}

}  // namespace hone
