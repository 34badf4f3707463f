#include "services/trainer/publish/weight_publisher.h"

#include <set>

#include "common/base/status.h"
#include "common/base/stopwatch.h"
#include "common/kernels/device_queue.h"
#include "common/spec/resolve.h"
#include "common/spec/sharing.h"
#include "common/weights/transfer/block_fp8.h"
#include "services/trainer/publish/weight_shelf.h"

namespace hone {
namespace {

// The tensors are views of a few flat buffers, which are quicker to copy whole.
NamedTensors CopyOf(const NamedTensors& tensors) {
  std::map<const void*, Tensor> buffers;
  NamedTensors copies;
  for (const auto& [name, view] : tensors) {
    Tensor& buffer = buffers[view.storage().data()];
    if (!buffer.defined()) {
      const auto size = static_cast<int64_t>(view.storage().nbytes() / view.element_size());
      buffer = view.as_strided({size}, {1}, 0).clone();
    }
    copies[name] = buffer.as_strided(view.sizes(), view.strides(), view.storage_offset());
  }
  // The rollout service reads them from another queue.
  QueuedWork(tensors.begin()->second.device()).Await();
  return copies;
}

}  // namespace

WeightPublisher::WeightPublisher(const v1::RunSpec& spec, const BaseModel& base,
                                 InProcessWeights* in_process)
    : spec_(spec),
      base_(base),
      in_process_(WantsWeightsInMemory(spec) ? in_process : nullptr),
      shelf_(std::make_shared<WeightShelf>(spec)) {}

absl::StatusOr<v1::PublishedWeights> WeightPublisher::Publish(const v1::WeightVersion& version,
                                                              bool served,
                                                              const Parameters& parameters,
                                                              const Mesh& mesh) {
  v1::PublishedWeights published;
  *published.mutable_version() = version;
  if (!served || !Samples(spec_) || mesh.replicas->rank() > 0) return published;
  if (in_process_ != nullptr) {
    in_process_->Put(version.step(), CopyOf(parameters.values));
    published.set_in_process(true);
    return published;
  }
  const Stopwatch watch;
  if (!layout_) LayOut(parameters, mesh);
  if (!mesh.leads()) {
    for (const PartLayout& part : layout_->parts) Gather(part);
    return published;
  }
  HONE_ASSIGN_OR_RETURN(published, shelf_->Publish(version, layout_, [&](const PartLayout& part) {
    Tensor bytes = Pack(part);
    QueuedWork(device()).Await();
    mesh.Check();
    return bytes;
  }));
  published.set_seconds(watch.seconds());
  return published;
}

void WeightPublisher::LayOut(const Parameters& parameters, const Mesh& mesh) {
  values_.emplace(parameters.ValueSlices(), *mesh.shards);
  std::set<std::string> quantized;
  if (spec_.weight_broadcast().quantize_in_weight_transfer()) {
    for (const auto& [module, shape] : Projections(base_.config))
      quantized.insert(module + ".weight");
  }
  // Wider values of bf16 masters hold nothing more.
  const bool narrow = parameters.master_type == at::kBFloat16;
  std::vector<PlacedTensor> tensors;
  for (const auto& [name, slice] : values_->slices()) {
    if (quantized.contains(name) || (!quantized.empty() && HoldsExperts(name))) {
      tensors.push_back({name, at::kFloat8_e4m3fn, slice.shape});
      tensors.push_back({ScalesName(name), at::kFloat, ScalesShape(slice.shape)});
    } else {
      tensors.push_back({name, narrow ? at::kBFloat16 : slice.values.scalar_type(), slice.shape});
    }
  }
  layout_ = WeightLayout::Of(std::move(tensors));
}

NamedTensors WeightPublisher::Gather(const PartLayout& part) const {
  std::vector<std::string> names;
  for (const PlacedTensor& tensor : part.tensors) {
    if (values_->slices().contains(tensor.name)) names.push_back(tensor.name);
  }
  return values_->Gather(names);
}

Tensor WeightPublisher::Pack(const PartLayout& part) {
  NamedTensors wholes = Gather(part);
  Tensor bytes = part.Allocate(at::device(device()));
  for (const PlacedTensor& tensor : part.tensors) {
    NamedTensors& holder = wholes.contains(tensor.name) ? wholes : scales_;
    Tensor whole = std::move(holder.extract(tensor.name).mapped());
    if (tensor.type == at::kFloat8_e4m3fn) {
      BlockFp8 quantized = ToBlockFp8(whole.to(device()));
      whole = std::move(quantized.codes);
      scales_[ScalesName(tensor.name)] = std::move(quantized.scales);
    }
    tensor.ViewIn(bytes).copy_(whole);
  }
  return bytes;
}

}  // namespace hone
