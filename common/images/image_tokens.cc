#include "common/images/image_tokens.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"

namespace hone {
namespace {

constexpr int kLongestShape = 200;

}  // namespace

absl::Status FitGrid(const Picture& picture, const VisionConfig& vision, v1::ImageRef& image) {
  const double height = picture.lies_on_its_side() ? picture.width : picture.height;
  const double width = picture.lies_on_its_side() ? picture.height : picture.width;
  if (std::max(height, width) > kLongestShape * std::min(height, width)) {
    return BadInput("one side of the image is more than ", kLongestShape, " times the other");
  }
  const double side = vision.patch * vision.merge;
  // Halves go to the even number, as in Python.
  double rows = std::nearbyint(height / side);
  double columns = std::nearbyint(width / side);
  if (rows * columns * side * side > vision.max_pixels) {
    const double shrink = std::sqrt(height * width / vision.max_pixels);
    rows = std::max(1.0, std::floor(height / shrink / side));
    columns = std::max(1.0, std::floor(width / shrink / side));
  } else if (rows * columns * side * side < vision.min_pixels) {
    const double growth = std::sqrt(vision.min_pixels / (height * width));
    rows = std::ceil(height * growth / side);
    columns = std::ceil(width * growth / side);
  }
  image.set_grid_height(static_cast<int32_t>(rows));
  image.set_grid_width(static_cast<int32_t>(columns));
  return absl::OkStatus();
}

bool LieWithin(const ImageRefs& images, int64_t tokens) {
  int64_t end = 0;
  for (const v1::ImageRef& image : images) {
    if (image.first_token() < end || image.grid_height() < 1 || image.grid_width() < 1) {
      return false;
    }
    end = image.first_token() + TokensOf(image);
  }
  return end <= tokens;
}

int64_t AppendPositions(int64_t first, int64_t tokens, const ImageRefs& images,
                        std::vector<int64_t>& positions) {
  int64_t token = 0;
  for (const v1::ImageRef& image : images) {
    for (; token < image.first_token(); ++token) positions.push_back(first++);
    positions.insert(positions.end(), TokensOf(image), first);
    token += TokensOf(image);
    first += std::max(image.grid_height(), image.grid_width());
  }
  for (; token < tokens; ++token) positions.push_back(first++);
  return first;
}

}  // namespace hone
