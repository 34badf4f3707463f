// Splits one record of a CSV or TSV file into its cells.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace arrow::csv {
class BlockParser;
}

namespace hone {

struct CsvRecord {
  size_t bytes = 0;  // with its line end; 0 if the text ends before the record does
  std::vector<std::string_view> cells;
  bool stray_text = false;  // follows some cell's closing quote, so the cells are not as typed
  std::shared_ptr<arrow::csv::BlockParser> storage;
};

// The record that `text` starts with. `last`: the file ends with `text`, and so may the record.
absl::StatusOr<CsvRecord> SplitRecord(std::string_view text, bool last, char separator,
                                      bool quoting = true);

}  // namespace hone
