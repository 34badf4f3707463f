// The folders that one attempt at a run has named to its workers, and so all that they may reach
// through the orchestrator. Thread-safe.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "hone/v1/workers.pb.h"

namespace hone {

enum class FolderUse : uint8_t {
  kRun,         // only to find out whether it is shared
  kModel,       // only to be described
  kInput,       // listed
  kListed,      // not a folder, but a file of an input, which is read
  kCheckpoint,  // read
  kStaged,      // written, for as long as the orchestrator keeps it
  kOutput,      // written, and made if need be
};

class NamedFolders {
 public:
  explicit NamedFolders(const v1::LoadRun& load);

  // Call it with each command before that is sent.
  void Note(const v1::WorkerCommand& command);

  // Remembers what an input was found to hold, which the spec has named already.
  void NoteListed(const std::string& file) const { Add(file, FolderUse::kListed); }

  bool Has(const std::string& path, FolderUse use) const;
  const v1::LoadRun& load() const { return load_; }

 private:
  void Add(const std::string& path, FolderUse use) const;

  const v1::LoadRun load_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<std::string, FolderUse>> named_;
};

}  // namespace hone
