// Turns the images that rows name or hold into references that workers can follow.
#pragma once

#include <atomic>
#include <filesystem>

#include "common/images/image_tokens.h"
#include "common/text/conversation.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Threads may share one.
class ImageReader {
 public:
  // If `confined`, a path may lead only into the data's own folder.
  ImageReader(const v1::RunSpec& spec, const VisionConfig& vision, bool confined);

  int32_t image_token() const { return vision_.image_token; }

  // From now on, images that rows hold are written to the run folder, which must be there.
  void StartStoring() { stores_ = true; }

  // Both take relative paths from the folder of `data`. The first reads only the start of some
  // files, and lets one be missing only if the policy does and this is not the first row.
  absl::Status Check(const Conversation& conversation, const v1::DataSpec& data, bool first) const;
  absl::StatusOr<ImageRefs> Read(const Conversation& conversation, const v1::DataSpec& data) const;
  // Of the rows that have been checked, or empty.
  std::string Warning() const;

 private:
  // One of the two is set.
  struct Source {
    std::filesystem::path path;
    std::string_view base64;
  };

  absl::StatusOr<Source> Locate(const Json& source, const v1::DataSpec& data) const;
  absl::StatusOr<v1::ImageRef> Describe(const Source& source) const;

  const VisionConfig vision_;
  const std::filesystem::path store_;
  const bool needed_;
  const bool confined_;
  std::atomic<bool> stores_ = false;
  mutable std::atomic<int64_t> named_ = 0;
  mutable std::atomic<int64_t> missing_ = 0;
};

}  // namespace hone
