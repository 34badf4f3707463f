// A local copy of a run's files, which a later fetch of the same run goes on with.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cli/remote/remote.h"
#include "common/artifacts/run_folder.h"

namespace hone {

// Its `.hone-fetch/` has `run`, which says whose copy it is, `done`, with a line for each file that
// was fetched, and the file that is being downloaded.
class FetchFolder {
 public:
  // Refuses a folder that holds anything else.
  static absl::StatusOr<FetchFolder> Open(const std::filesystem::path& folder, const v1::Run& run);

  // `path` must be plain. Returns false if the file was there already.
  absl::StatusOr<bool> Fetch(Remote& remote, const v1::Artifact& artifact, const std::string& path);
  // Of downloads that broke off, and whose files have changed since.
  void RemoveParts() const;

 private:
  explicit FetchFolder(std::filesystem::path root)
      : root_(std::move(root)), own_(root_ / ".hone-fetch") {}

  absl::Status MakeParent(const std::filesystem::path& path) const;

  std::filesystem::path root_;
  std::filesystem::path own_;
  std::unique_ptr<FolderLock> lock_;
  std::map<std::string, std::string> versions_;  // by path
};

}  // namespace hone
