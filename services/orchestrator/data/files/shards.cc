#include "services/orchestrator/data/files/shards.h"

#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/dataset_names.h"
#include "common/hub/hub_dataset.h"
#include "services/orchestrator/data/files/choose_files.h"
#include "services/orchestrator/data/files/data_limits.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<DataFolder> OpenLocalFolder(const fs::path& root) {
  DataFolder folder{.fetch = [root](const std::string& file) { return root / file; }};
  std::error_code error;
  int seen = 0;
  for (fs::recursive_directory_iterator
           entry(root, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (++seen > kMaxFiles) return WithContext(TooManyFiles(), root.string());
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (std::error_code broken; !entry->is_directory(broken)) {
      folder.files.push_back(entry->path().lexically_relative(root));
    }
  }
  if (error) return BadInput("cannot list all of ", root.string(), ": ", error.message());
  return folder;
}

absl::StatusOr<DataFolder> OpenHubFolder(const std::string& id) {
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<HubDataset> dataset, HubDataset::Open(id));
  if (dataset->files().size() > kMaxFiles) return WithContext(TooManyFiles(), id);
  return DataFolder{.files = {dataset->files().begin(), dataset->files().end()},
                    .fetch = [dataset](const std::string& file) { return dataset->Fetch(file); }};
}

absl::StatusOr<DataFolder> OpenFolder(const std::string& path) {
  if (IsDatasetId(path)) return OpenHubFolder(path);
  std::error_code error;
  if (fs::is_directory(path, error)) return OpenLocalFolder(path);
  if (!error) return BadInput(path, " is neither a file nor a folder; save the rows in a file");
  const bool may_be_id = !fs::path(path).has_extension();
  return BadInput(path, ": ", error.message(),
                  may_be_id ? " (a hub dataset's id has the form OWNER/NAME, and no folder beside "
                              "the spec may be called OWNER)"
                            : "");
}

absl::Status CheckSingleFile(const v1::DataSpec& spec, const std::string& key) {
  const bool split = !spec.split().empty() && spec.split() != "train";
  if (!split && spec.subset().empty()) return absl::OkStatus();
  return BadInput(key, split ? ".split" : ".subset", " cannot pick ",
                  Quoted(split ? spec.split() : spec.subset()), " from the single file ",
                  spec.path(), "; remove it, or name a folder or a hub dataset in ", key, ".path");
}

}  // namespace

absl::StatusOr<std::vector<DataShard>> FindShards(const v1::DataSpec& spec,
                                                  const std::string& key) {
  const std::string& path = spec.path();
  if (std::error_code error; !IsDatasetId(path) && fs::is_regular_file(path, error)) {
    HONE_RETURN_IF_ERROR(CheckSingleFile(spec, key));
    return std::vector<DataShard>{{path, [path] { return path; }}};
  }
  const absl::StatusOr<DataFolder> folder = OpenFolder(path);
  HONE_RETURN_IF_ERROR(WithContext(folder.status(), key + ".path"));
  HONE_ASSIGN_OR_RETURN(const FileNames files, ChooseFiles(*folder, spec, key));
  std::vector<DataShard> shards;
  for (const std::string& file : files) {
    shards.push_back({absl::StrCat(path, "/", Printable(file)),
                      [fetch = folder->fetch, file] { return fetch(file); }});
  }
  return shards;
}

}  // namespace hone
