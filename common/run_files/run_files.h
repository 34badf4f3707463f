// A run's files, for a worker that may or may not share a disk with the orchestrator. It finds out
// for each folder.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/artifacts/folder.h"
#include "common/base/temporary_folder.h"
#include "common/service/worker_link.h"

namespace hone {

class FileClient;

// It must outlive all that use the paths which it has put in the spec.
class RunFiles {
 public:
  struct Duties {
    bool trains = false;
    bool leads = true;       // it is a trainer's first rank, or no trainer
    bool colocated = false;  // the process hosts both services
  };

  // Every path is this machine's.
  static std::shared_ptr<RunFiles> Local();

  // Changes the paths of `load` that mean nothing here: inputs are fetched to a scratch folder, and
  // outputs go there. It refuses a run that needs a folder or a model which this machine lacks.
  static absl::StatusOr<std::shared_ptr<RunFiles>> Open(const WorkerLink& link, Duties duties,
                                                        v1::WorkerCommand& load);

  // One that a command has named. Thread-safe.
  std::shared_ptr<const Folder> Reach(const std::string& folder) const;

  // Sends what has been written to the spec's outputs, if those are in the scratch folder.
  absl::Status HandOver() const;

 private:
  struct Output {
    std::filesystem::path here;
    std::shared_ptr<const Folder> there;
  };

  absl::Status FetchInputs(bool trains, v1::LoadRun& load);
  absl::Status Fetch(std::string& folder);
  absl::Status RedirectOutputs(bool shares_run_folder, v1::RunSpec& spec);
  absl::StatusOr<std::filesystem::path> NewScratchFolder();

  std::shared_ptr<const FileClient> client_;  // null if every path is this machine's
  std::unique_ptr<TemporaryFolder> scratch_;
  int scratch_folders_ = 0;
  std::vector<Output> outputs_;
};

}  // namespace hone
