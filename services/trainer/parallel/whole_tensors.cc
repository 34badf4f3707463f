#include "services/trainer/parallel/whole_tensors.h"

#include "common/base/progress.h"

namespace hone {

WholeTensors::WholeTensors(NamedSlices slices, Communicator& shards)
    : slices_(std::move(slices)), shards_(shards) {
  if (slices_.empty()) return;
  std::vector<int64_t> own;
  for (const auto& [name, slice] : slices_) {
    own.push_back(slice.everywhere && shards.rank() > 0 ? 0 : slice.values.numel());
  }
  const Tensor part = ToDevice(own, shards.device());
  const Tensor all = at::empty({shards.size() * part.numel()}, part.options());
  shards.AllGather(all, part).Await();
  const Tensor by_name = all.cpu().view({shards.size(), -1}).t().contiguous();
  const int64_t* next = by_name.const_data_ptr<int64_t>();
  for (const auto& [name, slice] : slices_) {
    counts_[name].assign(next, next + shards.size());
    next += shards.size();
  }
}

NamedTensors WholeTensors::Gather(std::span<const std::string> names) const {
  const bool first = shards_.rank() == 0;
  NamedTensors wholes;
  std::vector<Tensor> sent;
  std::vector<Pending> transfers;
  for (const std::string& name : names) {
    const TensorSlice& slice = slices_.at(name);
    const std::vector<int64_t>& counts = counts_.at(name);
    const int64_t size = c10::multiply_integers(slice.shape);
    if (counts[0] == size) {
      if (first) wholes[name] = slice.values.view(slice.shape);
      continue;
    }
    const std::vector<int64_t> none(shards_.size());
    std::vector<int64_t> to_first = none;
    to_first[0] = slice.values.numel();
    const Tensor& own = sent.emplace_back(slice.values.to(shards_.device()));
    const Tensor whole = at::empty({first ? size : 0}, own.options());
    transfers.push_back(shards_.AllToAll(whole, first ? counts : none, own, to_first));
    if (first) wholes[name] = whole.view(slice.shape);
  }
  for (Pending& transfer : transfers) transfer.Await();
  NoteProgress();
  return wholes;
}

absl::Status WholeTensors::Serve(absl::FunctionRef<absl::Status(const TensorSource&)> read) const {
  constexpr int64_t kDone = -1;
  std::vector<std::string> names;
  for (const auto& [name, slice] : slices_) names.push_back(name);
  const auto announce = [&](int64_t index) {
    const Tensor word = at::full({1}, index, at::device(shards_.device()).dtype(at::kLong));
    shards_.Broadcast(word, /*root=*/0).Await();
    return word.item<int64_t>();
  };
  if (shards_.rank() > 0) {
    const InPhase waiting(WorkPhase::kWaiting);  // the first rank reports the progress
    for (int64_t index = 0; (index = announce(0)) != kDone;) Gather({&names.at(index), 1});
    return absl::OkStatus();
  }
  const absl::Status status = read([&](const std::string& name, at::IntArrayRef /*shape*/) {
    TORCH_CHECK(slices_.contains(name), "the trainer has no tensor ", name);
    announce(std::ranges::lower_bound(names, name) - names.begin());
    return absl::StatusOr<Tensor>(Gather({&name, 1}).at(name));
  });
  announce(kDone);
  return status;
}

}  // namespace hone
