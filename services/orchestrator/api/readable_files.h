// The files that a submitted spec may name: those in the data root, and uploads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace hone {

// By their names alone. A folder is within itself, and nothing is within an empty path.
bool IsWithin(const std::filesystem::path& path, const std::filesystem::path& folder);

// No name that a client chose is looked up outside the two folders, so no answer tells what is
// there. A link may lead anywhere within them.
class ReadableFiles {
 public:
  ReadableFiles(const std::filesystem::path& data_root, const std::filesystem::path& uploads);

  // The absolute path of a regular file or a folder. `text` is an upload's name, or is relative to
  // the data root, or is absolute.
  absl::StatusOr<std::filesystem::path> Find(const std::string& text) const;

  // False too for what is not allowed.
  bool LacksFolder(const std::string& text) const;

  // Refuses a folder that has a link to elsewhere, or a pipe or device. With `deep` it looks into
  // the folders within, and passes over hidden names, as the data reader does.
  absl::Status CheckContents(const std::filesystem::path& folder, bool deep) const;

 private:
  struct Root {
    std::filesystem::path given;  // absolute
    std::filesystem::path real;   // with no links
  };
  struct Start {
    std::filesystem::path root;
    std::filesystem::path rest;
  };

  static Root Open(const std::filesystem::path& folder);
  std::optional<Start> StartOf(const std::string& text) const;
  // Nothing if it is broken, or leads elsewhere.
  std::optional<std::filesystem::path> Follow(const std::filesystem::path& link) const;
  absl::Status Outside(const std::string& text) const;

  const Root data_root_;
  const Root uploads_;
};

}  // namespace hone
