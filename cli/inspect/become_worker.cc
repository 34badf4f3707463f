#include "cli/inspect/become_worker.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/base/status.h"

namespace hone {
namespace {

absl::Status ReplaceStdin(std::string_view contents) {
  const int memory = memfd_create("samples", 0);
  bool ok = memory >= 0;
  while (ok && !contents.empty()) {
    const ssize_t written = write(memory, contents.data(), contents.size());
    ok = written > 0;
    if (ok) contents.remove_prefix(written);
  }
  if (ok && lseek(memory, 0, SEEK_SET) == 0 && dup2(memory, STDIN_FILENO) >= 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot pass the samples on");
}

}  // namespace

absl::Status BecomeWorker(std::string_view name, std::vector<std::string> arguments,
                          std::string_view input) {
  HONE_RETURN_IF_ERROR(ReplaceStdin(input));
  std::error_code error;
  std::string program = std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / name;
  std::vector<char*> pointers = {program.data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execv(program.c_str(), pointers.data());
  return absl::InternalError(absl::ErrnoToStatus(errno, "cannot start " + program).message());
}

}  // namespace hone
