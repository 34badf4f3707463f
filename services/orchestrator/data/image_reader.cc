#include "services/orchestrator/data/image_reader.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/artifacts/run_folder.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/dataset_names.h"
#include "common/text/cells.h"
#include "services/orchestrator/data/row_images.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int kMostImagesInARow = 256;
// A million files on a network's disk would hold the start up for minutes.
constexpr int64_t kFilesOpenedAtStart = 10'000;

// Of a source, which may be wrapped as the datasets library, OpenAI or verl wrap it.
std::string_view TextOf(const Json& source) {
  for (const char* key : {"bytes", "path", "url", "image", "image_url"}) {
    if (const Json& inner = Member(source, key); !IsAbsent(inner)) return TextOf(inner);
  }
  return absl::StripAsciiWhitespace(StringIn(source));
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !rest.empty() && *rest.begin() != "..";
}

}  // namespace

ImageReader::ImageReader(const v1::RunSpec& spec, const VisionConfig& vision, bool confined)
    : vision_(vision),
      store_(RunFolder(spec.output_dir()).images()),
      needed_(spec.model().vlm().missing_image_policy() == v1::MISSING_IMAGE_POLICY_ERROR),
      confined_(confined) {}

absl::StatusOr<ImageReader::Source> ImageReader::Locate(const Json& source,
                                                        const v1::DataSpec& data) const {
  std::string_view text = TextOf(source);
  if (absl::StartsWithIgnoreCase(text, "data:")) {
    const size_t comma = text.find(',');
    if (comma != text.npos && absl::EndsWithIgnoreCase(text.substr(0, comma), ";base64"))
      return Source{.base64 = text.substr(comma + 1)};
    return BadInput("an image's data URL must be in base64");
  }
  // How a PNG and a JPEG file begin in base64.
  if (text.starts_with("iVBORw0KGgo") || text.starts_with("/9j/")) return Source{.base64 = text};
  absl::ConsumePrefix(&text, "file://");
  if (text.empty() || text.size() >= PATH_MAX || absl::StrContains(text, "://") ||
      absl::StrContains(text, '\0')) {
    return BadInput(
        "an image must be a path, a data URL, or a PNG or JPEG file's bytes; hone downloads none");
  }
  if (IsDatasetId(data.path())) {
    return BadInput("a hub dataset's images must be in its rows, and this one is the path ",
                    Quoted(text));
  }
  std::error_code error;
  const fs::path folder = fs::is_directory(data.path(), error)
                              ? fs::path(data.path())
                              : fs::path(data.path()).parent_path();
  const fs::path path = (folder / text).lexically_normal();
  if (confined_ && !(IsInside(path, folder) && IsInside(fs::weakly_canonical(path, error),
                                                        fs::weakly_canonical(folder, error)))) {
    return BadInput("the image ", Quoted(text),
                    " lies outside the data's folder, where a submitted run may not read");
  }
  return Source{path};
}

absl::Status ImageReader::Check(const Conversation& conversation, const v1::DataSpec& data,
                                bool first) const {
  const std::vector<const Json*> sources = ImageSources(conversation);
  if (sources.size() > kMostImagesInARow)
    return BadInput("the row has more than the limit of ", kMostImagesInARow, " images");
  for (const Json* each : sources) {
    HONE_ASSIGN_OR_RETURN(const Source source, Locate(*each, data));
    if ((named_++ >= kFilesOpenedAtStart && !first && !needed_) || source.path.empty()) continue;
    const std::string name = Printable(source.path.native());
    if (std::error_code error; !is_regular_file(source.path, error)) {
      if (first || needed_ || exists(source.path, error)) {
        return BadInput("there is no image ", name,
                        "; a relative path starts from the data's folder");
      }
      ++missing_;
      continue;
    }
    std::string start(8, '\0');
    std::ifstream(source.path, std::ios::binary).read(start.data(), std::ssize(start));
    if (MediaType(start).empty()) return WithContext(ReadImageHeader(start).status(), name);
  }
  return absl::OkStatus();
}

std::string ImageReader::Warning() const {
  if (named_ == 0)
    return "model.vlm is set, but no row has an image; name their column in data.image_column";
  if (missing_ == 0) return "";
  return absl::StrCat(
      missing_.load(), " of ", std::min(named_.load(), kFilesOpenedAtStart),
      " images that were looked for are missing. Their rows are left out of any loss, ",
      "and an evaluation samples them with a black picture");
}

absl::StatusOr<v1::ImageRef> ImageReader::Describe(const Source& source) const {
  v1::ImageRef image;
  image.set_path(source.path.native());
  absl::StatusOr<std::string> bytes =
      source.path.empty() ? std::string() : ReadImageFile(source.path);
  if (absl::IsNotFound(bytes.status()) && !needed_) {
    image.set_grid_height(1);
    image.set_grid_width(1);
    return image;
  }
  HONE_RETURN_IF_ERROR(bytes.status());
  if (source.path.empty() && !absl::Base64Unescape(source.base64, &*bytes))
    return BadInput("an image's base64 is damaged");
  const absl::StatusOr<Picture> header = ReadImageHeader(*bytes);
  const absl::Status fitted = header.ok() ? FitGrid(*header, vision_, image) : header.status();
  HONE_RETURN_IF_ERROR(source.path.empty() ? fitted
                                           : WithContext(fitted, Printable(source.path.native())));
  image.set_sha256(HashImage(*bytes));
  if (!source.path.empty()) return image;

  const fs::path stored = store_ / image.sha256();
  image.set_path(stored.native());
  if (std::error_code error; stores_ && !exists(stored, error)) {
    HONE_RETURN_IF_ERROR(MakeFolders(store_));
    HONE_RETURN_IF_ERROR(WriteFileAtomically(stored, *bytes));
  }
  return image;
}

absl::StatusOr<ImageRefs> ImageReader::Read(const Conversation& conversation,
                                            const v1::DataSpec& data) const {
  ImageRefs images;
  for (const Json* each : ImageSources(conversation)) {
    HONE_ASSIGN_OR_RETURN(const Source source, Locate(*each, data));
    HONE_ASSIGN_OR_RETURN(*images.Add(), Describe(source));
  }
  return images;
}

}  // namespace hone
