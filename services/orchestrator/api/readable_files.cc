#include "services/orchestrator/api/readable_files.h"

#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "common/api/names.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxPathBytes = 4096;

fs::path Normal(const fs::path& path) {
  const fs::path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

bool IsFileOrFolder(const fs::file_status& status) {
  return is_regular_file(status) || is_directory(status);
}

}  // namespace

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path rest = Normal(path).lexically_relative(Normal(folder));
  return !folder.empty() && !rest.empty() && *rest.begin() != "..";
}

ReadableFiles::ReadableFiles(const fs::path& data_root, const fs::path& uploads)
    : data_root_(Open(data_root)), uploads_(Open(uploads)) {}

ReadableFiles::Root ReadableFiles::Open(const fs::path& folder) {
  if (folder.empty()) return {};
  std::error_code error;
  const fs::path given = absolute(folder, error);
  return {.given = Normal(given), .real = Normal(weakly_canonical(given, error))};
}

std::optional<ReadableFiles::Start> ReadableFiles::StartOf(const std::string& text) const {
  if (text.size() > kMaxPathBytes || absl::StrContains(text, '\0')) return std::nullopt;
  const fs::path path =
      Normal(IsUploadName(text) ? uploads_.real / text.substr(kUploadsPrefix.size())
                                : data_root_.real / text);
  for (const Root* root : {&uploads_, &data_root_}) {
    for (const fs::path& name : {root->real, root->given}) {
      if (root->real.empty() || !IsWithin(path, name)) continue;
      return Start{root->real, path.lexically_relative(name)};
    }
  }
  return std::nullopt;
}

std::optional<fs::path> ReadableFiles::Follow(const fs::path& link) const {
  std::error_code error;
  fs::path target = canonical(link, error);
  if (error || !(IsWithin(target, data_root_.real) || IsWithin(target, uploads_.real))) {
    return std::nullopt;
  }
  return target;
}

absl::Status ReadableFiles::Outside(const std::string& text) const {
  return absl::PermissionDeniedError(absl::StrCat(
      Quoted(text), data_root_.real.empty()
                        ? " is not an upload, and the orchestrator has no --data-root"
                        : " is outside the orchestrator's data root, or is a link that does not "
                          "lead into it"));
}

absl::StatusOr<fs::path> ReadableFiles::Find(const std::string& text) const {
  const std::optional<Start> start = StartOf(text);
  if (!start) return Outside(text);
  std::error_code error;
  fs::path real = start->root;
  for (const fs::path& part : start->rest) {
    real /= part;
    if (!is_symlink(real, error)) continue;
    const std::optional<fs::path> target = Follow(real);
    if (!target) return Outside(text);
    real = *target;
  }
  if (IsFileOrFolder(status(real, error))) return Normal(start->root / start->rest);
  if (!error) return BadInput(Quoted(text), " is neither a file nor a folder");
  return BadInput(Quoted(text), start->root == uploads_.real
                                    ? " has not been uploaded"
                                    : " is not in the orchestrator's data root");
}

bool ReadableFiles::LacksFolder(const std::string& text) const {
  if (IsUploadName(text)) return false;
  if (data_root_.real.empty()) return true;
  const absl::StatusOr<fs::path> path = Find(text);
  std::error_code error;
  return path.ok() ? !is_directory(*path, error) : !absl::IsPermissionDenied(path.status());
}

absl::Status ReadableFiles::CheckContents(const fs::path& folder, bool deep) const {
  std::error_code error;
  std::set<fs::path> visited = {canonical(folder, error)};
  std::vector<fs::path> pending = {folder};
  for (int seen = 0; !pending.empty() && !error;) {
    fs::directory_iterator entry(pending.back(), error);
    pending.pop_back();
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      if (++seen > kMaxFiles) return TooManyFiles();
      if (deep && entry->path().filename().native().starts_with('.')) continue;
      const std::string name = entry->path().lexically_relative(folder);
      std::error_code gone;
      if (entry->is_symlink(gone) && !Follow(entry->path())) return Outside(name);
      const fs::file_status kind = entry->status(gone);
      if (!IsFileOrFolder(kind)) return BadInput(Quoted(name), " is neither a file nor a folder");
      if (deep && is_directory(kind) && visited.insert(canonical(entry->path(), gone)).second) {
        pending.push_back(entry->path());
      }
    }
  }
  return error ? BadInput("cannot list all of the folder: ", error.message()) : absl::OkStatus();
}

}  // namespace hone
