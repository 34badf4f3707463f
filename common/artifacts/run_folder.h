// Where everything lies in a run folder, and the lock that keeps two runs out of one.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Held until it is destroyed or the process dies.
class FolderLock {
 public:
  // Makes the folder if need be. It does not wait for another holder.
  static absl::StatusOr<std::unique_ptr<FolderLock>> Take(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  ~FolderLock();

 private:
  explicit FolderLock(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

class RunFolder {
 public:
  using Path = std::filesystem::path;

  explicit RunFolder(Path root) : root_(std::move(root)) {}

  const Path& root() const { return root_; }
  Path spec() const { return root_ / "spec.yaml"; }
  Path trace() const { return root_ / "training_trace.jsonl"; }
  Path manifest() const { return root_ / "manifest.json"; }
  Path summary() const { return root_ / "training_summary.json"; }
  Path proof() const { return root_ / "training_proof.json"; }
  Path report() const { return root_ / "report.html"; }
  Path warnings() const { return root_ / "warnings.jsonl"; }
  Path logs() const { return root_ / "logs"; }
  Path rollouts() const { return root_ / "rollouts"; }
  Path token_exports() const { return root_ / "token_exports"; }
  Path state() const { return root_ / "state"; }
  Path adapter() const { return root_ / "adapter"; }
  Path model() const { return root_ / "model"; }
  Path merged() const { return root_ / "merged"; }
  Path result(const v1::RunSpec& spec) const {
    return spec.model().has_lora() ? adapter() : model();
  }
  Path batches() const { return root_ / "batches"; }  // kept for a replay
  Path images() const { return root_ / "images"; }    // those that the data's rows hold
  // These two hold work in progress.
  Path broadcasts() const { return root_ / "broadcasts"; }
  Path staging() const { return root_ / "staging"; }

  // Refuses a path that is anything but absent, an empty folder, or a folder that hone made.
  absl::Status CheckIsOurs() const;

  // Makes the folder, marks it as hone's, and saves the spec.
  absl::Status Create(std::string_view spec_yaml) const;

  // Tells this run from any other, wherever its folder is moved. Empty before Create.
  std::string Id() const;

  void RemoveWorkInProgress() const;

  // Removes what a run writes before its first step ends, and nothing else.
  void RemoveFalseStart() const;

 private:
  Path marker() const { return root_ / ".hone-run"; }

  Path root_;
};

std::filesystem::path CheckpointsOf(const v1::RunSpec& spec);

// The first free NAME.old-N.
std::filesystem::path AsidePath(const std::filesystem::path& path);

}  // namespace hone
