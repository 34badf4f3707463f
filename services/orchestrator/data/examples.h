// The supervised examples of a data set. A row is tokenized when it is asked for.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/orchestrator/data/dataset.h"

namespace hone {

struct Example {
  std::vector<int32_t> token_ids;  // at most `seq_len`
  std::vector<uint8_t> loss_mask;  // 1 for each token that is trained, which the first never is
  bool truncated = false;
  ImageRefs images;
};

// Immutable, so threads may share one.
class Examples {
 public:
  // Checks every row's layout. `key` is "data" or "eval.data".
  static absl::StatusOr<std::shared_ptr<const Examples>> Open(const v1::DataSpec& spec,
                                                              const std::string& key,
                                                              PromptOptions options);
  ~Examples();

  // These four are as in Dataset.
  int64_t size() const;
  std::string Where(int64_t row) const;
  int64_t RowAt(int64_t cursor) const;
  const std::string& fingerprint() const;

  // Which columns are read, in words.
  std::string layout() const;
  // What is lost of these rows: columns that are not read, and what the chat template leaves out.
  std::vector<std::string> warnings() const;

  // A row with nothing to train within `seq_len` gives an error that IsPromptTooLong, and whose
  // message is fit for the log. The caller skips and counts it. Any other error ends the run.
  absl::StatusOr<Example> Get(int64_t row) const;

 private:
  struct Parts;
  explicit Examples(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace hone
