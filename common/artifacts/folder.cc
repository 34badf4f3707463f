#include "common/artifacts/folder.h"

#include <algorithm>
#include <fstream>

#include "common/base/atomic_file.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCopiedBytes = 16 << 20;

absl::Status MakeFoldersWithin(fs::path folder, const fs::path& within) {
  for (const fs::path& name : within) {
    std::error_code error;
    fs::create_directory(folder /= name, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + folder.string());
  }
  return absl::OkStatus();
}

class LocalWriter final : public FileWriter {
 public:
  explicit LocalWriter(fs::path path) : file_(std::move(path)) {}

  absl::Status Append(std::string_view bytes) override { return file_.Append(bytes); }
  absl::Status Sync() override { return file_.Sync(); }
  absl::Status Commit() override { return file_.Commit(); }

 private:
  AtomicFile file_;
};

class LocalFolder final : public Folder {
 public:
  explicit LocalFolder(fs::path path) : Folder(std::move(path)) {}

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& file) const override {
    HONE_RETURN_IF_ERROR(MakeFoldersWithin(path(), fs::path(file).parent_path()));
    return std::make_unique<LocalWriter>(path() / file);
  }

  absl::StatusOr<int64_t> Size(const std::string& file) const override {
    std::error_code error;
    const auto size = static_cast<int64_t>(fs::file_size(path() / file, error));
    return error ? absl::StatusOr<int64_t>(CannotRead(file)) : size;
  }

  absl::Status Read(const std::string& file, int64_t offset, std::span<char> out) const override {
    std::ifstream stream(path() / file, std::ios::binary);
    if (!stream.seekg(offset).read(out.data(), std::ssize(out))) return CannotRead(file);
    NoteProgress();
    return absl::OkStatus();
  }

 private:
  absl::Status CannotRead(const std::string& file) const {
    return absl::DataLossError("cannot read " + (path() / file).string());
  }
};

}  // namespace

std::shared_ptr<const Folder> Folder::Local(fs::path path) {
  return std::make_shared<LocalFolder>(std::move(path));
}

FileSink SinkOf(std::shared_ptr<const Folder> folder) {
  return [folder = std::move(folder)](const std::string& file) { return folder->Create(file); };
}

FileSink Subfolder(FileSink sink, std::string name) {
  return [sink = std::move(sink), name = std::move(name)](const std::string& file) {
    return sink(absl::StrCat(name, "/", file));
  };
}

absl::Status WriteText(const FileSink& sink, const std::string& file, std::string_view text) {
  HONE_ASSIGN_OR_RETURN(const auto writer, sink(file));
  HONE_RETURN_IF_ERROR(writer->Append(text));
  return writer->Commit();
}

absl::Status ReadPieces(const Folder& folder, const std::string& file, int64_t piece_bytes,
                        const std::function<absl::Status(std::string_view)>& take) {
  HONE_ASSIGN_OR_RETURN(const int64_t size, folder.Size(file));
  std::string piece;
  for (int64_t offset = 0; offset < size; offset += piece_bytes) {
    piece.resize(std::min(piece_bytes, size - offset));
    HONE_RETURN_IF_ERROR(folder.Read(file, offset, piece));
    HONE_RETURN_IF_ERROR(take(piece));
  }
  return absl::OkStatus();
}

absl::Status CopyFile(const Folder& from, const std::string& file, const Folder& to) {
  HONE_ASSIGN_OR_RETURN(const auto writer, to.Create(file));
  HONE_RETURN_IF_ERROR(ReadPieces(from, file, kCopiedBytes,
                                  [&](std::string_view piece) { return writer->Append(piece); }));
  return writer->Commit();
}

}  // namespace hone
