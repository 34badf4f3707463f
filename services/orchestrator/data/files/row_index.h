// Where each row's text lies: in the user's file, or in a temporary one if it had to be unpacked.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/orchestrator/data/files/open_file.h"

namespace hone {

class RowIndex {
 public:
  // The rows that are added from now on are of the file `name`.
  void StartFile(std::string name);
  // `holder` has `text` at `offset`, or will by the time it is read. It is the same for all the
  // rows of a file, and is held open, so that a run goes on if the file is replaced or removed.
  void Add(std::string_view text, int64_t line, const std::shared_ptr<OpenFile>& holder,
           int64_t offset);

  int64_t size() const { return std::ssize(rows_); }
  absl::StatusOr<std::string> Read(int64_t row) const;
  std::string Where(int64_t row) const;
  // For the row that would be added next.
  std::string WhereNext(int64_t line) const;

 private:
  struct File {
    std::string name;
    int64_t first_row = 0;
    std::shared_ptr<OpenFile> holder;

    std::string Where(int64_t row, int64_t line) const;
  };
  struct Row {
    int64_t line;
    int64_t offset;
    uint32_t bytes;
    uint32_t checksum;  // shows an edit made during the run
  };

  const File& FileOf(int64_t row) const;

  std::vector<File> files_;
  std::deque<Row> rows_;
};

}  // namespace hone
