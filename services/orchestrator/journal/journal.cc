#include "services/orchestrator/journal/journal.h"

#include <array>

#include "absl/memory/memory.h"
#include "common/base/status.h"

namespace hone {
namespace {

// Each takes the format from its index to the next.
constexpr std::array kMigrations = {
    R"sql(
  CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    spec TEXT NOT NULL,
    state TEXT NOT NULL,
    cursor INTEGER NOT NULL
  );
  CREATE TABLE groups (
    run TEXT NOT NULL REFERENCES runs,
    id INTEGER NOT NULL,
    step INTEGER NOT NULL,
    row INTEGER NOT NULL,
    seed INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('issued', 'batched', 'trained', 'dropped')),
    reason TEXT CHECK ((reason IS NOT NULL) = (state = 'dropped')),
    PRIMARY KEY (run, id)
  ) WITHOUT ROWID;
  CREATE INDEX groups_by_step ON groups (run, step);
  CREATE TABLE batches (
    run TEXT NOT NULL REFERENCES runs,
    step INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('cut', 'trained')),
    trainer_epoch INTEGER,
    PRIMARY KEY (run, step)
  ) WITHOUT ROWID;
  PRAGMA user_version = 1;
)sql",
    R"sql(
  ALTER TABLE runs ADD COLUMN number INTEGER;
  ALTER TABLE runs ADD COLUMN request_id TEXT;
  ALTER TABLE runs ADD COLUMN published BLOB;
  ALTER TABLE runs ADD COLUMN cancelled INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE runs ADD COLUMN recoveries INTEGER NOT NULL DEFAULT 0;
  CREATE UNIQUE INDEX runs_by_number ON runs (number);
  CREATE UNIQUE INDEX runs_by_request ON runs (request_id);
  CREATE TABLE origins (
    run TEXT PRIMARY KEY REFERENCES runs,
    step INTEGER NOT NULL,
    cursor INTEGER NOT NULL,
    next_group_id INTEGER NOT NULL,
    schedule_origin INTEGER NOT NULL,
    data_origin INTEGER NOT NULL,
    has_checkpoint INTEGER NOT NULL,
    skips_optimizer INTEGER NOT NULL,
    rebatched INTEGER NOT NULL
  );
  CREATE TABLE kept_batches (
    run TEXT NOT NULL REFERENCES runs,
    step INTEGER NOT NULL,
    cursor INTEGER NOT NULL,
    next_group_id INTEGER NOT NULL,
    crc32c INTEGER NOT NULL,
    summary BLOB NOT NULL,
    PRIMARY KEY (run, step)
  ) WITHOUT ROWID;
  CREATE TABLE splits (
    run TEXT NOT NULL REFERENCES runs,
    step INTEGER NOT NULL,
    micro_batch_tokens INTEGER NOT NULL,
    PRIMARY KEY (run, step)
  ) WITHOUT ROWID;
  CREATE TABLE crashes (
    run TEXT NOT NULL REFERENCES runs,
    step INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (run, step)
  ) WITHOUT ROWID;
  CREATE TABLE epochs (next INTEGER NOT NULL);
  INSERT INTO epochs SELECT coalesce(max(trainer_epoch), 0) + 1 FROM batches;
  PRAGMA user_version = 2;
)sql"};

absl::Status Migrate(Database& database) {
  HONE_ASSIGN_OR_RETURN(int64_t version, database.Number("PRAGMA user_version"));
  if (version < 0 || version > std::ssize(kMigrations)) {
    return BadInput(database.file().string(), " has format ", version,
                    ", and this build reads formats up to ", kMigrations.size());
  }
  if (version == std::ssize(kMigrations)) return absl::OkStatus();
  return database.Transact([&] {
    for (; version < std::ssize(kMigrations); ++version) {
      HONE_RETURN_IF_ERROR(database.ExecuteScript(kMigrations[version]));
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(const std::filesystem::path& state_dir) {
  HONE_ASSIGN_OR_RETURN(auto lock, FolderLock::Take(state_dir));
  HONE_ASSIGN_OR_RETURN(auto database, Database::Open(state_dir / "journal.sqlite"));
  HONE_RETURN_IF_ERROR(Migrate(*database));
  return absl::WrapUnique(new Journal(std::move(lock), std::move(database)));
}

absl::StatusOr<int64_t> Journal::ReserveEpochs(int64_t count) {
  int64_t first = 0;
  HONE_RETURN_IF_ERROR(database_->TransactDurably([&] {
    HONE_ASSIGN_OR_RETURN(first, database_->Number("SELECT next FROM epochs"));
    return database_->Execute("UPDATE epochs SET next = ?1", {first + count});
  }));
  return first;
}

absl::StatusOr<int64_t> Journal::NextNumber() {
  return database_->Number("SELECT coalesce(max(number), 0) + 1 FROM runs");
}

absl::StatusOr<bool> Journal::Has(const std::string& run_id) {
  HONE_ASSIGN_OR_RETURN(const int64_t count,
                        database_->Number("SELECT count(*) FROM runs WHERE id = ?1", {run_id}));
  return count > 0;
}

absl::Status Journal::Add(const Submission& submission, const std::string& spec_yaml,
                          const std::string& request_id) {
  const std::string run = submission.run.SerializeAsString();
  return database_->TransactDurably([&] {
    return database_->Execute(
        "INSERT INTO runs (id, spec, state, cursor, number, request_id, published) "
        "VALUES (?1, ?2, 'queued', 0, ?3, nullif(?4, ''), ?5)",
        {submission.id, spec_yaml, submission.number, request_id, Database::Blob{run}});
  });
}

absl::StatusOr<std::vector<Submission>> Journal::Submissions(const char* sql,
                                                             Database::Values values) {
  std::vector<Submission> found;
  bool whole = true;
  HONE_RETURN_IF_ERROR(database_->Select(sql, values, [&](const Database::Row& row) {
    found.push_back({.number = row.Number(0), .id = row.Bytes(1), .cancelled = row.Number(2) != 0});
    whole &= found.back().run.ParseFromString(row.Bytes(3));
  }));
  if (!whole) return absl::DataLossError(database_->file().string() + " holds a damaged run");
  return found;
}

absl::StatusOr<std::vector<Submission>> Journal::WithId(const std::string& run_id) {
  return Submissions(
      "SELECT number, id, cancelled, published FROM runs WHERE id = ?1 AND number > 0", {run_id});
}

absl::StatusOr<std::vector<Submission>> Journal::WithRequestId(const std::string& request_id) {
  return Submissions("SELECT number, id, cancelled, published FROM runs WHERE request_id = ?1",
                     {request_id});
}

absl::StatusOr<std::vector<Submission>> Journal::Newest(int64_t before, int64_t count) {
  return Submissions(
      "SELECT number, id, cancelled, published FROM runs WHERE number < ?1 "
      "ORDER BY number DESC LIMIT ?2",
      {before, count});
}

absl::StatusOr<std::vector<Submission>> Journal::Unfinished() {
  return Submissions(
      "SELECT number, id, cancelled, published FROM runs "
      "WHERE number > 0 AND state IN ('queued', 'running')",
      {});
}

}  // namespace hone
