// The rows of a data set, whatever files hold them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// Immutable, so threads may share one. It holds a few bytes a row in memory.
class Table {
 public:
  // Is given each row, an object, with its number from 0. Row 0 comes first and alone; the others
  // may come in any order, on several threads at once.
  using RowCheck = absl::FunctionRef<absl::Status(int64_t number, const Json& row)>;

  // Reads `path`, `subset`, `split` and `max_samples`. The earliest row's error wins, and gets
  // Where() put before it. `key` is "data" or "eval.data", for errors.
  static absl::StatusOr<std::shared_ptr<const Table>> Open(const v1::DataSpec& spec,
                                                           const std::string& key, RowCheck check);
  virtual ~Table() = default;

  // At least 1.
  virtual int64_t size() const = 0;
  virtual absl::StatusOr<Json> Get(int64_t row) const = 0;
  // As in "FILE:LINE", or "FILE, row N" in a file that has no lines.
  virtual std::string Where(int64_t row) const = 0;
  // Changes when the data does. For a single local file it is the file's SHA-256, in hex.
  virtual const std::string& fingerprint() const = 0;
};

}  // namespace hone
