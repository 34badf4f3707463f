// The orchestrator's SQLite journal: the run, its data cursor, and the fate of every group.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/artifacts/checkpoint.h"
#include "services/orchestrator/sampling/group.h"

struct sqlite3;

namespace hone {

// Each call is one transaction. It survives a crash of the process at once, and a loss of power
// once SQLite has checkpointed its log: no commit waits for the disk.
class Journal {
 public:
  // A run of this id that it already holds is taken back to `resumed`, or else refused.
  static absl::StatusOr<std::unique_ptr<Journal>> Begin(const std::filesystem::path& file,
                                                        std::string run_id,
                                                        std::string_view spec_yaml,
                                                        const std::optional<RunPosition>& resumed);
  Journal(const Journal&) = delete;
  ~Journal();

  absl::Status GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor);
  absl::Status BatchCut(int64_t step, std::span<const Group> groups);
  absl::Status BatchTrained(const v1::WeightVersion& version);
  // Groups that were not trained are dropped, with the run's final state as the reason.
  absl::Status End(std::string_view state);

 private:
  using Value = std::variant<int64_t, std::string_view>;

  Journal(std::filesystem::path file, std::string run_id)
      : file_(std::move(file)), run_id_(std::move(run_id)) {}

  absl::Status Open();
  // In `sql`, ?1 is the run's id, and `values` are ?2 onwards. Gives the first value selected, or
  // 0.
  absl::StatusOr<int64_t> Query(const char* sql, std::initializer_list<Value> values = {});
  absl::Status Execute(const char* sql, std::initializer_list<Value> values = {}) {
    return Query(sql, values).status();
  }
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);
  absl::Status LastError() const;

  const std::filesystem::path file_;
  const std::string run_id_;
  sqlite3* database_ = nullptr;
};

}  // namespace hone
