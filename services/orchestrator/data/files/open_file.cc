#include "services/orchestrator/data/files/open_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "common/base/status.h"

namespace hone {
namespace {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

absl::Status NoRoom() {
  const int error = errno;
  return absl::ResourceExhaustedError(absl::StrCat("cannot unpack the rows into ",
                                                   TemporaryFolder(), ": ", std::strerror(error),
                                                   "; set TMPDIR to a folder with room"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<OpenFile>> OpenFile::ForReading(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return BadInput("cannot read the file: ", std::strerror(errno));
  return std::make_shared<OpenFile>(descriptor);
}

absl::StatusOr<std::shared_ptr<OpenFile>> OpenFile::Temporary() {
  std::string name = TemporaryFolder() + "/hone-rows-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return NoRoom();
  unlink(name.c_str());
  return std::make_shared<OpenFile>(descriptor);
}

OpenFile::~OpenFile() { close(descriptor_); }

int64_t OpenFile::size() const {
  struct stat facts{};
  return fstat(descriptor_, &facts) == 0 ? facts.st_size : 0;
}

absl::StatusOr<std::string> OpenFile::Read(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  const ssize_t got = pread(descriptor_, text.data(), text.size(), offset);
  if (got < 0) return BadInput("cannot read the file: ", std::strerror(errno));
  text.resize(got);
  return text;
}

absl::Status OpenFile::Write(int64_t offset, std::string_view bytes) const {
  for (ssize_t written = 0; !bytes.empty(); bytes.remove_prefix(written), offset += written) {
    written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0) return NoRoom();
  }
  return absl::OkStatus();
}

}  // namespace hone
