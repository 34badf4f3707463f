// Cuts a run's batches into micro-batches, and halves those when memory runs out.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "absl/functional/function_ref.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/packer.h"

namespace hone {

class MicroBatcher {
 public:
  using Work = absl::FunctionRef<absl::Status(std::span<const MicroBatch>)>;

  // `on_retry` must undo what the failed work did. The spec must outlive it.
  MicroBatcher(const v1::RunSpec& spec, int64_t vocab, int64_t tokens,
               std::function<void(int64_t tokens)> on_retry)
      : spec_(spec), vocab_(vocab), tokens_(tokens), on_retry_(std::move(on_retry)) {}

  // The most in a micro-batch, unless one sequence has more. It never grows.
  int64_t tokens() const { return tokens_; }
  void Cap(int64_t tokens) { tokens_ = std::min(tokens_, tokens); }

  // Calls `work` until it ends without running out of memory.
  absl::Status Run(const v1::TokenForest& forest, Work work);

 private:
  absl::StatusOr<std::vector<MicroBatch>> Pack(const v1::TokenForest& forest) const;

  const v1::RunSpec& spec_;
  const int64_t vocab_;
  int64_t tokens_;
  const std::function<void(int64_t)> on_retry_;
};

}  // namespace hone
