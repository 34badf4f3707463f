#include "common/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::Status LastError(std::string_view action, const fs::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path.string()));
}

absl::Status WriteAndSync(const fs::path& path, std::span<const std::string_view> pieces) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return LastError("create", path);
  const absl::Cleanup closer = [file] { std::fclose(file); };
  for (const std::string_view piece : pieces) {
    if (std::fwrite(piece.data(), 1, piece.size(), file) != piece.size()) {
      return LastError("write", path);
    }
  }
  if (std::fflush(file) != 0 || fsync(fileno(file)) != 0) return LastError("write", path);
  return absl::OkStatus();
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
  const fs::path temporary = absl::StrCat(path.string(), ".", gettid(), ".tmp");
  const absl::Cleanup remover = [&temporary] { unlink(temporary.c_str()); };
  HONE_RETURN_IF_ERROR(WriteAndSync(temporary, pieces));
  return RenameDurably(temporary, path);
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
