#include "services/trainer/batch_images.h"

#include <filesystem>
#include <set>

#include "common/base/printable.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/model/image_pixels.h"
#include "common/service/log.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

bool IsMissing(const v1::ImageRef& image) {
  std::error_code error;
  return !image.has_sha256() || (!std::filesystem::exists(image.path(), error) && !error);
}

// `blind` has the segments with such an image.
void ClearWeights(std::vector<bool> blind, v1::TokenForest& forest) {
  std::set<int32_t> samples;
  for (int index = 0; index < forest.segments_size(); ++index) {
    const v1::Segment& segment = forest.segments(index);
    if (segment.parent() >= 0 && segment.parent() < index && blind[segment.parent()])
      blind[index] = true;
    if (blind[index] && segment.has_sample()) samples.insert(segment.sample());
  }
  for (int index = 0; index < forest.segments_size(); ++index) {
    v1::Segment& segment = *forest.mutable_segments(index);
    if (!blind[index] && !(segment.has_sample() && samples.contains(segment.sample()))) continue;
    for (auto* stream : {segment.mutable_rl_weights(), segment.mutable_ce_weights(),
                         segment.mutable_ref_kl_weights(), segment.mutable_advantages()}) {
      std::ranges::fill(*stream, 0.0F);
    }
  }
}

}  // namespace

absl::StatusOr<RowImages> LoadImages(const v1::TokenForest& forest,
                                     std::span<const MicroBatch> batch, const ModelConfig& model) {
  RowImages images;
  for (const MicroBatch& micro : batch) {
    for (const PackedSegment& rows : micro.segments) {
      const int segment = PlaceOfRow(micro.row_keys[rows.begin]).segment;
      for (const v1::ImageRef& image : forest.segments(segment).images()) {
        at::Tensor& pixels = images[RowKey(segment, image.first_token())];
        if (pixels.defined()) continue;
        HONE_ASSIGN_OR_RETURN(pixels, LoadPixels(image, model));
        NoteProgress();
      }
    }
  }
  return images;
}

absl::StatusOr<std::optional<ClearedBatch>> WithoutMissingImages(const v1::Batch& batch,
                                                                 const v1::VlmSpec& vlm,
                                                                 Communicator& ranks) {
  const v1::TokenForest& forest = batch.tokens();
  std::vector<std::pair<int, const v1::ImageRef*>> images;
  std::vector<double> missing;
  for (int index = 0; index < forest.segments_size(); ++index) {
    for (const v1::ImageRef& image : forest.segments(index).images()) {
      images.emplace_back(index, &image);
      missing.push_back(IsMissing(image));
    }
  }
  if (images.empty()) return std::nullopt;
  SumOver(ranks, missing);

  std::vector<bool> blind(forest.segments_size());
  int64_t count = 0;
  for (size_t i = 0; i < images.size(); ++i) {
    if (missing[i] == 0) continue;
    const std::string message = "there is no image " + Printable(images[i].second->path());
    if (vlm.missing_image_policy() == v1::MISSING_IMAGE_POLICY_ERROR)
      return absl::NotFoundError(message);
    if (count++ == 0) LogWarning(message);
    blind[images[i].first] = true;
  }
  if (count == 0) return std::nullopt;
  ClearedBatch cleared = {batch, count};
  ClearWeights(std::move(blind), *cleared.batch.mutable_tokens());
  return cleared;
}

}  // namespace hone
