#include "common/images/image_file.h"

#include <libexif/exif-data.h>
#include <openssl/sha.h>
#include <png.h>
#include <turbojpeg.h>

#include <csetjmp>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

const uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

absl::Status Damaged(std::string_view why) { return BadInput("the image is damaged: ", why); }

absl::Status CheckSize(const Picture& picture) {
  if (picture.height * picture.width <= kMostImagePixels) return absl::OkStatus();
  return BadInput("the image has ", picture.width, " by ", picture.height,
                  " pixels, more than the limit of ", kMostImagePixels, "; scale it down");
}

// Of a JPEG file, or of a block that begins as a JPEG's does.
int Orientation(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(BytesOf(bytes), bytes.size()), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const int value = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return value >= 1 && value <= 8 ? value : 1;
}

absl::StatusOr<Picture> ReadJpeg(std::string_view bytes, bool pixels) {
  const std::unique_ptr<void, void (*)(tjhandle)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle jpeg = owner.get();
  if (tj3DecompressHeader(jpeg, BytesOf(bytes), bytes.size()) != 0 &&
      tj3GetErrorCode(jpeg) == TJERR_FATAL) {
    return Damaged(tj3GetErrorStr(jpeg));
  }
  Picture picture = {tj3Get(jpeg, TJPARAM_JPEGHEIGHT), tj3Get(jpeg, TJPARAM_JPEGWIDTH),
                     Orientation(bytes)};
  if (picture.height < 1) return Damaged("it has no pixels");
  HONE_RETURN_IF_ERROR(CheckSize(picture));
  if (!pixels) return picture;

  const int space = tj3Get(jpeg, TJPARAM_COLORSPACE);
  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
  const int64_t count = picture.height * picture.width;
  std::vector<uint8_t>& rgb = picture.rgb;
  rgb.resize(count * (inks ? 4 : 3));
  tj3Set(jpeg, TJPARAM_SCANLIMIT, 500);  // each scan of a progressive file is a pass over all of it
  if (tj3Decompress8(jpeg, BytesOf(bytes), bytes.size(), rgb.data(), /*pitch=*/0,
                     inks ? TJPF_CMYK : TJPF_RGB) != 0) {
    // Cameras' files often draw other warnings.
    const std::string_view why = tj3GetErrorStr(jpeg);
    if (tj3GetErrorCode(jpeg) == TJERR_FATAL || why.starts_with("Premature")) return Damaged(why);
  }
  for (int64_t i = 0; inks && i < 3 * count; ++i) {
    rgb[i] = (rgb[i / 3 * 4 + i % 3] * rgb[i / 3 * 4 + 3] + 127) / 255;
  }
  rgb.resize(3 * count);
  return picture;
}

// libpng leaves a call by longjmp, so all that has a destructor lives here.
struct PngReading {
  std::string_view rest;
  std::string error;
  Picture picture;
  std::vector<png_bytep> rows;
};

bool RunPng(png_structp png, png_infop info, bool pixels, PngReading& reading) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  png_set_read_fn(png, &reading.rest, [](png_structp from, png_bytep out, size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(from));
    if (size > rest.size()) png_error(from, "it ends too soon");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), size));
  });
  png_read_info(png, info);
  Picture& picture = reading.picture;
  picture.height = png_get_image_height(png, info);
  picture.width = png_get_image_width(png, info);
  if (!pixels || picture.height * picture.width > kMostImagePixels) return true;
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  picture.rgb.resize(picture.height * picture.width * 3);
  for (int64_t row = 0; row < picture.height; ++row) {
    reading.rows.push_back(picture.rgb.data() + row * picture.width * 3);
  }
  png_read_image(png, reading.rows.data());
  return true;
}

absl::StatusOr<Picture> ReadPng(std::string_view bytes, bool pixels) {
  PngReading reading = {bytes};
  const auto fail = [](png_structp png, png_const_charp why) {
    *static_cast<std::string*>(png_get_error_ptr(png)) = why;
    png_longjmp(png, 1);
  };
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading.error, fail,
                                           [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroyer = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  if (!RunPng(png, info, pixels, reading)) return Damaged(reading.error);
  HONE_RETURN_IF_ERROR(CheckSize(reading.picture));
  png_uint_32 size = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &size, &exif) != 0) {
    reading.picture.orientation =
        Orientation(std::string("Exif\0\0", 6).append(reinterpret_cast<const char*>(exif), size));
  }
  return std::move(reading.picture);
}

absl::StatusOr<Picture> Read(std::string_view bytes, bool pixels) {
  const std::string_view type = MediaType(bytes);
  if (type.empty()) return BadInput("the image is neither PNG nor JPEG; convert it to one");
  return type == "image/png" ? ReadPng(bytes, pixels) : ReadJpeg(bytes, pixels);
}

}  // namespace

std::string_view MediaType(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1A\n")) return "image/png";
  return bytes.starts_with("\xFF\xD8\xFF") ? "image/jpeg" : "";
}

absl::StatusOr<std::string> ReadImageFile(const std::filesystem::path& path) {
  std::error_code error;
  const auto bytes = std::filesystem::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory) {
    return absl::NotFoundError("there is no image " + Printable(path.native()));
  }
  if (error) return BadInput(Printable(path.native()), ": ", error.message());
  if (bytes <= kMostImageBytes) return ReadFile(path);
  return BadInput(Printable(path.native()), " is larger than the limit of ", kMostImageBytes >> 20,
                  " MiB");
}

std::string HashImage(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(BytesOf(bytes), bytes.size(), reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString(digest);
}

absl::StatusOr<Picture> ReadImageHeader(std::string_view bytes) {
  return Read(bytes, /*pixels=*/false);
}

absl::StatusOr<Picture> DecodeImage(std::string_view bytes) { return Read(bytes, /*pixels=*/true); }

}  // namespace hone
