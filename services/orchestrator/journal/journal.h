// The orchestrator's journal: its lease epochs, and the runs that it has been given. Thread-safe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/artifacts/run_folder.h"
#include "hone/v1/runs.pb.h"
#include "services/orchestrator/journal/database.h"

namespace hone {

struct Submission {
  int64_t number = 0;
  std::string id;
  v1::Run run;  // as it was submitted, or as it ended
  bool cancelled = false;
};

class Journal {
 public:
  // Locks the folder against a second orchestrator, and migrates an older format.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const std::filesystem::path& state_dir);

  absl::StatusOr<int64_t> ReserveEpochs(int64_t count);

  absl::StatusOr<int64_t> NextNumber();
  absl::StatusOr<bool> Has(const std::string& run_id);
  absl::Status Add(const Submission& submission, const std::string& spec_yaml,
                   const std::string& request_id);

  // The first two give one at most.
  absl::StatusOr<std::vector<Submission>> WithId(const std::string& run_id);
  absl::StatusOr<std::vector<Submission>> WithRequestId(const std::string& request_id);
  absl::StatusOr<std::vector<Submission>> Newest(int64_t before, int64_t count);
  absl::StatusOr<std::vector<Submission>> Unfinished();

  Database& database() { return *database_; }

 private:
  Journal(std::unique_ptr<FolderLock> lock, std::unique_ptr<Database> database)
      : lock_(std::move(lock)), database_(std::move(database)) {}
  absl::StatusOr<std::vector<Submission>> Submissions(const char* sql, Database::Values values);

  const std::unique_ptr<FolderLock> lock_;
  const std::unique_ptr<Database> database_;
};

}  // namespace hone
