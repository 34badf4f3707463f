#include "cli/remote/portable_spec.h"

#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include "absl/strings/str_join.h"
#include "common/api/names.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/python/python_files.h"
#include "common/spec/load.h"
#include "common/spec/text_roles.h"

namespace hone {
namespace {

namespace fs = std::filesystem;
using enum TextRole;

constexpr size_t kFilesNamed = 8;

template <typename... Parts>
void Say(const Parts&... parts) {
  std::cerr << Printable(absl::StrCat(parts...)) << "\n";
}

// These say how `hone run` arranges its own services, and do not change the training.
void DropLocalSettings(v1::RunSpec& spec) {
  std::vector<std::string> dropped;
  const auto drop = [&](bool set, const char* key, auto clear) {
    if (!set) return;
    dropped.emplace_back(key);
    clear();
  };
  drop(!spec.output_dir().empty(), "output_dir", [&] { spec.clear_output_dir(); });
  drop(!spec.ckpt().output_dir().empty(), "ckpt.output_dir",
       [&] { spec.mutable_ckpt()->clear_output_dir(); });
  drop(spec.rollout().replicas() != 1, "rollout.replicas",
       [&] { spec.mutable_rollout()->clear_replicas(); });
  drop(spec.log().level() != v1::LOG_LEVEL_INFO, "log.level",
       [&] { spec.mutable_log()->clear_level(); });
  drop(spec.log().json(), "log.json", [&] { spec.mutable_log()->clear_json(); });
  if (dropped.empty()) return;
  Say("left out ", absl::StrJoin(dropped, ", "), ", which the orchestrator decides");
}

class Mover {
 public:
  Mover(Remote& remote, fs::path data_root) : remote_(remote), data_root_(std::move(data_root)) {}

  // Notes where a resolved spec's paths lead here, and which modules it names.
  absl::Status Survey(v1::RunSpec local) {
    HONE_RETURN_IF_ERROR(VisitTexts(local, [&](const auto& key, TextRole role, std::string& text) {
      const bool read = role == kData || role == kModel || role == kAdapter || role == kTemplate ||
                        role == kModules;
      std::error_code error;
      if (read && text.starts_with('/') && fs::exists(text, error)) {
        here_[key] = text;
      } else if (role == kData && text.starts_with('/')) {
        Say(key, ": ", text, " is not on this machine, so it is looked for on the orchestrator's");
      }
      if (role == kCode && text.find_first_of("./") > 0) {
        modules_.insert(text.substr(0, text.find_first_of("./")));
      }
      return absl::OkStatus();
    }));
    // A module in one folder may import from an earlier one.
    for (size_t known = 0; known < modules_.size();) {
      known = modules_.size();
      for (const std::string& folder : local.python().path()) {
        HONE_RETURN_IF_ERROR(PythonFiles(folder, modules_).status());
      }
    }
    return absl::OkStatus();
  }

  // What is not on this machine stays as written: a hub id, an upload, or a path in the data root.
  absl::Status Move(const std::string& key, TextRole role, std::string& text) {
    if (!here_.contains(key)) return absl::OkStatus();
    const fs::path path = here_.at(key);
    if (const fs::path rest = path.lexically_relative(data_root_);
        !rest.empty() && *rest.begin() != "..") {
      text = "./" + rest.string();
      Say(key, ": ", text, " in the data root");
    } else if (role == kModel) {
      text = path.string();
      Say(key, ": the orchestrator reads ", text, " where it is, in its data root ",
          "(--data-root, if that has another path there)");
    } else {
      HONE_ASSIGN_OR_RETURN(text, Upload(key, role, path));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> Upload(const std::string& key, TextRole role, const fs::path& path) {
    if (std::error_code error; !is_directory(path, error)) {
      HONE_ASSIGN_OR_RETURN(const v1::Upload upload, UploadFile(path));
      Say(key, ": uploaded ", path.string(), " (", upload.size_bytes(), " bytes)");
      return upload.name();
    }
    HONE_ASSIGN_OR_RETURN(
        const std::set<std::string> files,
        role == kModules ? PythonFiles(path, modules_) : FilesIn(path, /*deep=*/role == kData));
    std::stringstream listing;
    for (const std::string& file : files) {
      if (!IsPlainPath(file)) return BadInput("cannot upload a file called ", Quoted(file));
      HONE_ASSIGN_OR_RETURN(const v1::Upload upload, UploadFile(path / file));
      listing << upload.sha256() << "  " << file << "\n";
    }
    HONE_ASSIGN_OR_RETURN(const v1::Upload folder,
                          remote_.Upload(absl::StrCat("files", kFolderEnding), listing));
    const bool few = !files.empty() && files.size() <= kFilesNamed;
    Say(key, ": uploaded ", few ? absl::StrJoin(files, ", ") : absl::StrCat(files.size(), " files"),
        " from ", path.string());
    return folder.name();
  }

  absl::StatusOr<v1::Upload> UploadFile(const fs::path& path) {
    std::error_code error;
    const uintmax_t size = file_size(path, error);
    if (error) return BadInput("cannot read ", path.string(), ": ", error.message());
    if (size > kMaxUploadBytes) {
      return BadInput(path.string(), " is larger than the limit of ", kMaxUploadBytes >> 30,
                      " GiB for an upload; put it in the orchestrator's data root");
    }
    // Only its ending matters.
    std::string name = path.filename();
    if (!IsPlainPath(name)) name = "file" + name.substr(name.size() - std::min(name.size(), 32UL));
    std::ifstream data(path, std::ios::binary);
    absl::StatusOr<v1::Upload> upload = remote_.Upload(name, data);
    HONE_RETURN_IF_ERROR(WithContext(upload.status(), path.string()));
    return upload;
  }

  Remote& remote_;
  const fs::path data_root_;  // empty if this machine does not see it
  std::map<std::string, std::string> here_;
  std::set<std::string> modules_;
};

}  // namespace

absl::StatusOr<v1::RunSpec> PortableSpec(const SubmitArguments& arguments, Remote& remote) {
  HONE_ASSIGN_OR_RETURN(const v1::RunSpec local, LoadSpec(arguments.spec, arguments.overrides));
  HONE_ASSIGN_OR_RETURN(const std::string yaml, ReadFile(arguments.spec));
  v1::RunSpec spec;
  HONE_RETURN_IF_ERROR(ReadAsWritten(yaml, arguments.spec, arguments.overrides, spec));
  spec.set_name(local.name());
  if (spec.python().path().empty() && !local.python().path().empty()) {
    spec.mutable_python()->add_path(local.python().path(0));
  }
  // Once it has answered, a restart of the orchestrator is waited for.
  v1::ListRunsRequest hello;
  hello.set_page_size(1);
  HONE_RETURN_IF_ERROR(remote.List(hello).status());

  DropLocalSettings(spec);
  std::error_code error;
  Mover mover(remote, arguments.data_root.empty() ? "" : fs::canonical(arguments.data_root, error));
  HONE_RETURN_IF_ERROR(mover.Survey(local));
  HONE_RETURN_IF_ERROR(VisitTexts(spec, [&](const auto& key, TextRole role, std::string& text) {
    return WithContext(mover.Move(key, role, text), key);
  }));
  return spec;
}

}  // namespace hone
