#include "common/hub/image_processor.h"

#include <algorithm>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"

namespace hone {
namespace {

constexpr int kBicubic = 3;  // Pillow's number for it

absl::StatusOr<std::array<float, 3>> ByChannel(const Json& json, std::string_view key) {
  const Json& values = Member(json, key);
  const auto number = [](const Json& value) { return value.is_number(); };
  if (values.is_array() && values.size() == 3 && std::ranges::all_of(values, number)) {
    return values.get<std::array<float, 3>>();
  }
  return BadInput(key, " must be a list of three numbers");
}

absl::Status Read(const Json& json, VisionConfig& vision) {
  ConfigFields fields(json);
  ConfigFields size(Member(json, "size"));
  vision.min_pixels = fields.Size("min_pixels", size.Size("shortest_edge", 56 * 56));
  vision.max_pixels = fields.Size("max_pixels", size.Size("longest_edge", 28 * 28 * 1280));
  HONE_ASSIGN_OR_RETURN(vision.mean, ByChannel(json, "image_mean"));
  HONE_ASSIGN_OR_RETURN(vision.deviation, ByChannel(json, "image_std"));
  const bool usual = fields.Flag("do_resize", true) && fields.Flag("do_rescale", true) &&
                     fields.Flag("do_normalize", true) &&
                     fields.Size("resample", kBicubic) == kBicubic &&
                     std::abs(fields.Positive("rescale_factor", 1.0 / 255) * 255 - 1) < 1e-6 &&
                     fields.Size("patch_size", vision.patch) == vision.patch &&
                     fields.Size("merge_size", vision.merge) == vision.merge;
  HONE_RETURN_IF_ERROR(fields.status());
  HONE_RETURN_IF_ERROR(size.status());
  if (usual) return absl::OkStatus();
  return BadInput("hone resizes bicubically to the patches of vision_config, divides by 255 and ",
                  "normalises; this processor does otherwise");
}

}  // namespace

absl::Status ReadImageProcessor(const std::filesystem::path& folder, VisionConfig& vision) {
  // transformers 5 nests it in the whole processor's settings, and those win.
  const std::filesystem::path whole = folder / kProcessorFiles[1];
  const Json nested = Member(ReadJsonObject(whole).value_or(Json()), "image_processor");
  if (nested.is_object()) return WithContext(Read(nested, vision), whole.string());
  const std::filesystem::path own = folder / kProcessorFiles[0];
  HONE_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(own));
  return WithContext(Read(json, vision), own.string());
}

}  // namespace hone
