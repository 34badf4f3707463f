// Where a row's images stand in its conversation, and among its tokens.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/images/image_tokens.h"
#include "common/text/conversation.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// The readers of rows take a spec with an `image_column`, even an empty one, to mean model.vlm.
v1::DataSpec ForImages(v1::DataSpec spec, bool sees);

// Gives the images of the row's column to the parts that have no source, or else to the `<image>`
// marks in the text, or else to the start of the first user's message.
absl::Status PlaceImages(const Json& row, const v1::DataSpec& spec, Conversation& conversation);

// In order. They point into the conversation.
std::vector<const Json*> ImageSources(const Conversation& conversation);

// Empty unless the row has a column of images.
std::string WarnOfUnreadImages(const Json& row, const std::string& key);

// Repeats each of the template's image tokens as often as its image needs, and notes where it is.
// `mask` may be null. If the text was `cut`, the images past its end are dropped.
absl::Status ExpandImages(int32_t image_token, bool cut, std::vector<int32_t>& ids,
                          std::vector<uint8_t>* mask, ImageRefs& images);

}  // namespace hone
