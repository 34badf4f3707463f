// How many tokens an image takes, and what positions they and the tokens after them have.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/hub/model_config.h"
#include "common/images/image_file.h"
#include "hone/v1/batch.pb.h"

namespace hone {

using ImageRefs = google::protobuf::RepeatedPtrField<v1::ImageRef>;

inline int64_t TokensOf(const v1::ImageRef& image) {
  return int64_t{image.grid_height()} * image.grid_width();
}

// Sets the grid as transformers' processor chooses it: near the picture's own size and shape.
absl::Status FitGrid(const Picture& picture, const VisionConfig& vision, v1::ImageRef& image);

// Whether they lie in order within that many tokens.
bool LieWithin(const ImageRefs& images, int64_t tokens);

// Appends the positions in time of that many tokens, and gives the one that follows. All of an
// image's tokens have the same one, and it moves the position on by its longer side.
int64_t AppendPositions(int64_t first, int64_t tokens, const ImageRefs& images,
                        std::vector<int64_t>& positions);

}  // namespace hone
