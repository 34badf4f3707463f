// PNG and JPEG files, read as Pillow reads them for transformers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

inline constexpr int64_t kMostImageBytes = 64 << 20;
inline constexpr int64_t kMostImagePixels = 64 << 20;

// As it is stored.
struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  int orientation = 1;       // EXIF's, from 1 to 8
  std::vector<uint8_t> rgb;  // [height, width, 3]

  bool lies_on_its_side() const { return orientation > 4; }
};

// image/png, image/jpeg, or nothing.
std::string_view MediaType(std::string_view bytes);

// NotFound only if there is no such file.
absl::StatusOr<std::string> ReadImageFile(const std::filesystem::path& path);

// In hex.
std::string HashImage(std::string_view bytes);

// The first leaves out `rgb`. The second drops any transparency.
absl::StatusOr<Picture> ReadImageHeader(std::string_view bytes);
absl::StatusOr<Picture> DecodeImage(std::string_view bytes);

}  // namespace hone
