#include "services/orchestrator/runs/journal.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr int64_t kJournalFormatVersion = 1;

constexpr const char* kSchema = R"sql(
  BEGIN;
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
  COMMIT;
)sql";

}  // namespace

absl::StatusOr<std::unique_ptr<Journal>> Journal::Begin(const std::filesystem::path& file,
                                                        std::string run_id,
                                                        std::string_view spec_yaml,
                                                        const std::optional<RunPosition>& resumed) {
  auto journal = absl::WrapUnique(new Journal(file, std::move(run_id)));
  HONE_RETURN_IF_ERROR(journal->Open());
  HONE_ASSIGN_OR_RETURN(const int64_t known, journal->Query("SELECT 1 FROM runs WHERE id = ?1"));
  if (known != 0 && !resumed) {
    return BadInput(file.string(), " already holds the run '", journal->run_id_,
                    "'; pass --resume, or choose another name or --state-dir");
  }
  const RunPosition position = resumed.value_or(RunPosition());
  HONE_RETURN_IF_ERROR(journal->Transact([&] {
    for (const char* sql : {"DELETE FROM groups WHERE run = ?1 AND step > ?2",
                            "DELETE FROM batches WHERE run = ?1 AND step > ?2"}) {
      HONE_RETURN_IF_ERROR(journal->Execute(sql, {position.step}));
    }
    return journal->Execute("REPLACE INTO runs VALUES (?1, ?2, 'running', ?3)",
                            {spec_yaml, position.cursor});
  }));
  return journal;
}

Journal::~Journal() { sqlite3_close(database_); }

absl::Status Journal::Open() {
  if (sqlite3_open(file_.c_str(), &database_) != SQLITE_OK) return LastError();
  sqlite3_busy_timeout(database_, /*ms=*/5000);
  HONE_ASSIGN_OR_RETURN(const int64_t version, Query("PRAGMA user_version"));
  if (version != 0 && version != kJournalFormatVersion) {
    return BadInput(file_.string(), " has format ", version, ", and this build reads format ",
                    kJournalFormatVersion);
  }
  HONE_RETURN_IF_ERROR(Execute("PRAGMA journal_mode = WAL"));
  HONE_RETURN_IF_ERROR(Execute("PRAGMA synchronous = NORMAL"));
  if (version == 0 && sqlite3_exec(database_, kSchema, nullptr, nullptr, nullptr) != SQLITE_OK) {
    return LastError();
  }
  return absl::OkStatus();
}

absl::Status Journal::GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor) {
  return Transact([&] {
    for (const Group& group : groups) {
      HONE_RETURN_IF_ERROR(
          Execute("INSERT INTO groups VALUES (?1, ?2, ?3, ?4, ?5, 'issued', NULL)",
                  {group.id, step, group.task.row, static_cast<int64_t>(group.seed)}));
    }
    return Execute("UPDATE runs SET cursor = ?2 WHERE id = ?1", {cursor});
  });
}

absl::Status Journal::BatchCut(int64_t step, std::span<const Group> groups) {
  return Transact([&] {
    HONE_RETURN_IF_ERROR(Execute("INSERT INTO batches VALUES (?1, ?2, 'cut', NULL)", {step}));
    for (const Group& group : groups) {
      HONE_RETURN_IF_ERROR(Execute(
          "UPDATE groups SET state = iif(?3 = '', 'batched', 'dropped'), reason = nullif(?3, '') "
          "WHERE run = ?1 AND id = ?2",
          {group.id, group.drop_reason}));
    }
    return absl::OkStatus();
  });
}

absl::Status Journal::BatchTrained(const v1::WeightVersion& version) {
  return Transact([&] {
    HONE_RETURN_IF_ERROR(Execute(
        "UPDATE batches SET state = 'trained', trainer_epoch = ?3 WHERE run = ?1 AND step = ?2",
        {version.step(), version.epoch()}));
    // Left to itself, SQLite would scan all of the run's groups by the primary key.
    return Execute(
        "UPDATE groups INDEXED BY groups_by_step SET state = 'trained' "
        "WHERE run = ?1 AND step = ?2 AND state = 'batched'",
        {version.step()});
  });
}

absl::Status Journal::End(std::string_view state) {
  return Transact([&] {
    HONE_RETURN_IF_ERROR(
        Execute("UPDATE groups SET state = 'dropped', reason = ?2 "
                "WHERE run = ?1 AND state IN ('issued', 'batched')",
                {state}));
    return Execute("UPDATE runs SET state = ?2 WHERE id = ?1", {state});
  });
}

absl::StatusOr<int64_t> Journal::Query(const char* sql, std::initializer_list<Value> values) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database_, sql, -1, &statement, nullptr) != SQLITE_OK) return LastError();
  const absl::Cleanup finalizer = [statement] { sqlite3_finalize(statement); };
  int index = 0;
  const auto bind = [&](const Value& value) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      sqlite3_bind_text64(statement, ++index, text->data(), text->size(), SQLITE_STATIC,
                          SQLITE_UTF8);
    } else {
      sqlite3_bind_int64(statement, ++index, std::get<int64_t>(value));
    }
  };
  if (sqlite3_bind_parameter_count(statement) > 0) bind(run_id_);
  for (const Value& value : values) bind(value);
  const int result = sqlite3_step(statement);
  if (result == SQLITE_ROW) return sqlite3_column_int64(statement, 0);
  if (result == SQLITE_DONE) return 0;
  return LastError();
}

absl::Status Journal::Transact(absl::FunctionRef<absl::Status()> body) {
  HONE_RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Execute("COMMIT");
  if (!status.ok()) Execute("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Journal::LastError() const {
  return absl::InternalError(absl::StrCat(file_.string(), ": ", sqlite3_errmsg(database_)));
}

}  // namespace hone
