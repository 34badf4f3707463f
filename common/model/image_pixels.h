// An image's pixels, upright and scaled as transformers scales them.
#pragma once

#include "common/images/image_tokens.h"
#include "common/kernels/matrix.h"

namespace hone {

// [3, height, width], bytes on the host. NotFound only if the file is missing.
absl::StatusOr<Tensor> LoadPixels(const v1::ImageRef& image, const ModelConfig& model);

// Black, in place of a missing one.
Tensor BlankPixels(const v1::ImageRef& image, const VisionConfig& vision);

}  // namespace hone
