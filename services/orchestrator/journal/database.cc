#include "services/orchestrator/journal/database.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "common/base/status.h"

namespace hone {
namespace {

// SQLite takes a null pointer for NULL.
const char* DataOf(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

struct Binder {
  void operator()(int64_t number) const { sqlite3_bind_int64(statement, index, number); }
  void operator()(std::string_view text) const {
    sqlite3_bind_text64(statement, index, DataOf(text), text.size(), SQLITE_STATIC, SQLITE_UTF8);
  }
  void operator()(Database::Blob blob) const {
    sqlite3_bind_blob64(statement, index, DataOf(blob.bytes), blob.bytes.size(), SQLITE_STATIC);
  }

  sqlite3_stmt* statement;
  int index;
};

}  // namespace

int64_t Database::Row::Number(int column) const { return sqlite3_column_int64(statement_, column); }

std::string Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& file) {
  auto database = absl::WrapUnique(new Database(file));
  if (sqlite3_open(file.c_str(), &database->connection_) != SQLITE_OK) return database->LastError();
  sqlite3_busy_timeout(database->connection_, /*ms=*/5000);
  HONE_RETURN_IF_ERROR(
      database->ExecuteScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"));
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status Database::Select(const char* sql, Values values,
                              absl::FunctionRef<void(const Row&)> on_row) {
  const std::lock_guard lock(mutex_);
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v2(connection_, sql, -1, &statement, nullptr) != SQLITE_OK) {
    return LastError();
  }
  const absl::Cleanup reset = [statement] {
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
  };
  int index = 0;
  for (const auto& value : values) std::visit(Binder{statement, ++index}, value);
  int result = sqlite3_step(statement);
  for (; result == SQLITE_ROW; result = sqlite3_step(statement)) on_row(Row(statement));
  return result == SQLITE_DONE ? absl::OkStatus() : LastError();
}

absl::StatusOr<int64_t> Database::Number(const char* sql, Values values) {
  int64_t number = 0;
  HONE_RETURN_IF_ERROR(Select(sql, values, [&](const Row& row) { number = row.Number(0); }));
  return number;
}

absl::Status Database::ExecuteScript(const char* sql) {
  const std::lock_guard lock(mutex_);
  const bool done = sqlite3_exec(connection_, sql, nullptr, nullptr, nullptr) == SQLITE_OK;
  return done ? absl::OkStatus() : LastError();
}

absl::Status Database::Transact(absl::FunctionRef<absl::Status()> body) {
  const std::lock_guard lock(mutex_);
  HONE_RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Execute("COMMIT");
  if (!status.ok()) Execute("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Database::TransactDurably(absl::FunctionRef<absl::Status()> body) {
  const std::lock_guard lock(mutex_);
  HONE_RETURN_IF_ERROR(ExecuteScript("PRAGMA synchronous = FULL"));
  absl::Status status = Transact(body);
  ExecuteScript("PRAGMA synchronous = NORMAL").IgnoreError();
  return status;
}

absl::Status Database::LastError() const {
  const std::string what = absl::StrCat(file_.string(), ": ", sqlite3_errmsg(connection_));
  const int code = sqlite3_errcode(connection_);
  if (code == SQLITE_FULL) return absl::ErrnoToStatus(ENOSPC, file_.string());
  const int error = sqlite3_system_errno(connection_);
  const bool full =
      (code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && (error == ENOSPC || error == EDQUOT);
  return full ? absl::ErrnoToStatus(error, what) : absl::InternalError(what);
}

}  // namespace hone
