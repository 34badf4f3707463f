// A folder of a run, on this machine or on the orchestrator's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// The file appears at Commit, whole and synced, or not at all.
class FileWriter {
 public:
  virtual ~FileWriter() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  // Does the slow part of Commit ahead of it, if that can be done.
  virtual absl::Status Sync() { return absl::OkStatus(); }
  virtual absl::Status Commit() = 0;
};

// Starts a file, by its path in some folder.
using FileSink = std::function<absl::StatusOr<std::unique_ptr<FileWriter>>(const std::string&)>;

// Thread-safe. Files are named by their paths in it.
class Folder {
 public:
  static std::shared_ptr<const Folder> Local(std::filesystem::path path);
  virtual ~Folder() = default;

  // On the machine that has it.
  const std::filesystem::path& path() const { return path_; }

  // It makes folders within this one, but not this one: the orchestrator removes those that it has
  // given up on.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& file) const = 0;
  virtual absl::StatusOr<int64_t> Size(const std::string& file) const = 0;
  // Fills all of `out`.
  virtual absl::Status Read(const std::string& file, int64_t offset, std::span<char> out) const = 0;

 protected:
  explicit Folder(std::filesystem::path path) : path_(std::move(path)) {}

 private:
  const std::filesystem::path path_;
};

FileSink SinkOf(std::shared_ptr<const Folder> folder);
FileSink Subfolder(FileSink sink, std::string name);

absl::Status WriteText(const FileSink& sink, const std::string& file, std::string_view text);

// Gives all of a file to `take`, in pieces of `piece_bytes` but for the last.
absl::Status ReadPieces(const Folder& folder, const std::string& file, int64_t piece_bytes,
                        const std::function<absl::Status(std::string_view)>& take);
absl::Status CopyFile(const Folder& from, const std::string& file, const Folder& to);

}  // namespace hone
