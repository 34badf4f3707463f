// Cuts a run's batches into micro-batches, and halves those when memory runs out.
#pragma once

#include <algorithm>
#include <functional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "hone/v1/spec.pb.h"
#include "services/trainer/dealer.h"

namespace hone {

class MicroBatcher {
 public:
  using Work = absl::FunctionRef<absl::Status(const DealtBatch&)>;

  struct Ranks {
    int all = 1;
    int dealt_to = 1;  // those with micro-batches of their own
    TrainingFlops flops;
  };

  // `on_retry` must undo what the failed work did. The spec must outlive it.
  MicroBatcher(const v1::RunSpec& spec, int64_t vocab, int64_t tokens, const Ranks& ranks,
               std::function<void(int64_t tokens)> on_retry)
      : spec_(spec),
        vocab_(vocab),
        tokens_(tokens),
        ranks_(ranks),
        on_retry_(std::move(on_retry)) {}

  // The most in a micro-batch, unless one sequence has more. It never grows.
  int64_t tokens() const { return tokens_; }
  void Cap(int64_t tokens) { tokens_ = std::min(tokens_, tokens); }

  // Calls `work` until it ends without running out of memory. If one of several ranks ran out and
  // the others cannot know, it is Unavailable after `on_retry`, and all must start again.
  absl::Status Run(const v1::TokenForest& forest, Work work);

 private:
  absl::StatusOr<DealtBatch> Pack(const v1::TokenForest& forest) const;
  // Until the forest is cut in another way than `failed`.
  absl::StatusOr<DealtBatch> Halve(const v1::TokenForest& forest, const DealtBatch& failed,
                                   std::string_view why);

  const v1::RunSpec& spec_;
  const int64_t vocab_;
  int64_t tokens_;
  const Ranks ranks_;
  const std::function<void(int64_t)> on_retry_;
};

}  // namespace hone
