// One SQLite connection, shared between threads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace hone {

// A commit survives a crash of the process at once. It survives a loss of power once it, or a later
// one, is durable.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Values = std::initializer_list<std::variant<int64_t, std::string_view, Blob>>;

  // Null reads as 0, or as empty.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Number(int column) const;
    std::string Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& file);
  Database(const Database&) = delete;
  ~Database();

  // `sql` is a literal, since it is prepared once for its address. `values` are ?1 onwards.
  absl::Status Select(const char* sql, Values values, absl::FunctionRef<void(const Row&)> on_row);
  absl::Status Execute(const char* sql, Values values = {}) {
    return Select(sql, values, [](const Row&) {});
  }
  // The first column of the last row, or 0.
  absl::StatusOr<int64_t> Number(const char* sql, Values values = {});
  absl::Status ExecuteScript(const char* sql);

  absl::Status Transact(absl::FunctionRef<absl::Status()> body);
  absl::Status TransactDurably(absl::FunctionRef<absl::Status()> body);
  // Makes all commits so far durable.
  absl::Status Sync() { return Execute("PRAGMA wal_checkpoint(PASSIVE)"); }

  const std::filesystem::path& file() const { return file_; }

 private:
  explicit Database(std::filesystem::path file) : file_(std::move(file)) {}
  absl::Status LastError() const;

  const std::filesystem::path file_;
  std::recursive_mutex mutex_;  // held throughout a transaction
  sqlite3* connection_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace hone
