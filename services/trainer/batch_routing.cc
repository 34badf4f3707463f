#include "services/trainer/batch_routing.h"

#include "absl/strings/str_cat.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

constexpr int32_t kUnknown = 0xFFFF;

int32_t IdAt(std::string_view bytes, int64_t index) {
  return static_cast<uint8_t>(bytes[2 * index]) | static_cast<uint8_t>(bytes[2 * index + 1]) << 8;
}

}  // namespace

absl::Status CheckReplay(const v1::TokenForest& forest, const ModelConfig& model) {
  const int64_t width = model.RoutedPerToken();
  for (int index = 0; index < forest.segments_size(); ++index) {
    const v1::Segment& segment = forest.segments(index);
    const std::string_view bytes = segment.experts();
    const int64_t tokens = std::ssize(bytes) / (2 * width);
    bool fits = std::ssize(bytes) == tokens * 2 * width && tokens <= segment.token_ids_size() &&
                tokens >= segment.logprobs_size() - 1;
    for (int64_t i = 0; fits && i < tokens * width; ++i) {
      fits = IdAt(bytes, i) < model.experts->count || IdAt(bytes, i) == kUnknown;
    }
    if (fits) continue;
    return absl::DataLossError(absl::StrCat(
        "segment ", index, " of the batch lacks the experts that model.moe.router_replay needs"));
  }
  return absl::OkStatus();
}

at::Tensor ReplayedExperts(const v1::TokenForest& forest, const MicroBatch& micro,
                           const ModelConfig& model) {
  const int64_t width = model.RoutedPerToken();
  const at::Tensor ids = at::full({std::ssize(micro.row_keys), width}, -1, at::kInt);
  for (int64_t row = 0; row < ids.size(0); ++row) {
    const TokenPlace place = PlaceOfRow(micro.row_keys[row]);
    const std::string_view bytes = forest.segments(place.segment).experts();
    if (2 * (place.index + 1) * width > std::ssize(bytes)) continue;
    int32_t* own = ids.data_ptr<int32_t>() + row * width;
    for (int64_t i = 0; i < width; ++i) {
      if (const int32_t id = IdAt(bytes, place.index * width + i); id != kUnknown) own[i] = id;
    }
  }
  return ids.unflatten(1, {-1, model.experts->active});
}

void AddLoadMetrics(const at::Tensor& loads, Communicator& ranks, v1::TrainMetrics& metrics) {
  const at::Tensor all = loads.to(at::kCPU, at::kDouble);
  SumOver(ranks, {all.data_ptr<double>(), static_cast<size_t>(all.numel())});
  if (all.sum().item<double>() == 0) return;
  auto& named = *metrics.mutable_metrics();
  named["max_vio"] = (all.amax(1) / all.mean(1) - 1).mean().item<double>();
  named["idle_experts"] = all.eq(0).to(at::kDouble).mean().item<double>();
}

}  // namespace hone
