#include "common/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "common/base/atomic_file.h"
#include "common/base/progress.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::Status LastError(std::string_view action, const fs::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path.string()));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return BadInput(LastError("read", path).message());
  const absl::Cleanup closer = [file] { std::fclose(file); };
  std::string contents;
  std::array<char, 1 << 16> block;
  while (const size_t size = std::fread(block.data(), 1, block.size(), file)) {
    contents.append(block.data(), size);
    NoteProgress();
  }
  if (std::ferror(file) != 0) return BadInput(LastError("read", path).message());
  return contents;
}

absl::Status MakeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot create ", path.string()));
}

absl::Status WriteFileAtomically(const fs::path& path, std::span<const std::string_view> pieces) {
  AtomicFile file(path);
  for (const std::string_view piece : pieces) HONE_RETURN_IF_ERROR(file.Append(piece));
  return file.Commit();
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view contents) {
  return WriteFileAtomically(path, std::span(&contents, 1));
}

absl::Status RenameDurably(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return LastError("create", to);
  const fs::path parent = fs::absolute(to).parent_path();
  const int folder = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return LastError("sync", parent);
  const absl::Cleanup closer = [folder] { close(folder); };
  return fsync(folder) == 0 ? absl::OkStatus() : LastError("sync", parent);
}

}  // namespace hone
