#include "common/model/image_pixels.h"

#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

std::array<int64_t, 2> SizeOf(const v1::ImageRef& image, const VisionConfig& vision) {
  const int64_t side = vision.patch * vision.merge;
  return {image.grid_height() * side, image.grid_width() * side};
}

// [height, width, 3].
Tensor Upright(Picture& picture) {
  Tensor pixels = at::from_blob(picture.rgb.data(), {picture.height, picture.width, 3}, at::kByte);
  if (picture.lies_on_its_side()) pixels = pixels.transpose(0, 1);
  const int turn = (picture.orientation - 1) % 4;
  if (turn == 1 || turn == 2) pixels = pixels.flip(1);
  if (turn >= 2) pixels = pixels.flip(0);
  return pixels.contiguous();
}

}  // namespace

absl::StatusOr<Tensor> LoadPixels(const v1::ImageRef& image, const ModelConfig& model) {
  if (!model.sees())
    return absl::FailedPreconditionError("an image came for a run with no model.vlm");
  const std::string name = Printable(image.path());
  if (!image.has_sha256()) return absl::NotFoundError("there is no image " + name);
  HONE_ASSIGN_OR_RETURN(const std::string bytes, ReadImageFile(image.path()));
  if (HashImage(bytes) != image.sha256())
    return BadInput(name, " has changed since its row was read");
  absl::StatusOr<Picture> picture = DecodeImage(bytes);
  HONE_RETURN_IF_ERROR(WithContext(picture.status(), name));
  return at::_upsample_bicubic2d_aa(Upright(*picture).permute({2, 0, 1}).unsqueeze(0),
                                    SizeOf(image, *model.vision), /*align_corners=*/false)
      .squeeze(0);
}

Tensor BlankPixels(const v1::ImageRef& image, const VisionConfig& vision) {
  const auto [height, width] = SizeOf(image, vision);
  return at::zeros({3, height, width}, at::kByte);
}

}  // namespace hone
