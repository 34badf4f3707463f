// The ApiPort itself: holds the open calls, between the HTTP threads and the engine's loop.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "services/rollout/api_port.h"

namespace hone {

// What the loop has to do about one call.
struct ApiOrder {
  int64_t call = 0;
  std::optional<ApiRequest> start;
  std::vector<int32_t> ended;  // sequences
  bool dropped = false;
};

// Thread-safe. Only a shared_ptr may own one.
class ApiDesk final : public ApiPort, public std::enable_shared_from_this<ApiDesk> {
 public:
  // `wake` is called when there comes to be an order, and never after Close.
  ApiDesk(int32_t context_tokens, int32_t vocab, std::function<void()> wake)
      : context_tokens_(context_tokens), vocab_(vocab), wake_(std::move(wake)) {}

  absl::StatusOr<std::unique_ptr<ApiCall>> Submit(ApiRequest request) override;
  int32_t context_tokens() const override { return context_tokens_; }
  int32_t vocab() const override { return vocab_; }

  // The rest is for the loop. A call that is gone is ignored.
  bool has_orders() const;
  std::optional<ApiOrder> NextOrder();
  void DeliverPrompt(int64_t id, std::vector<ScoredToken> prompt);
  void Deliver(std::vector<std::pair<int64_t, ApiToken>> tokens);
  void Fail(int64_t id, const absl::Status& status);
  void Close();

 private:
  class Handle;

  struct Call {
    std::optional<ApiRequest> request;  // until the loop takes it
    std::vector<bool> open;             // by sequence
    bool awaits_prompt = false;
    ApiUpdate update;
    absl::Status status;
    std::condition_variable changed;

    bool done() const;
  };

  absl::Status Check(const ApiRequest& request) const;
  // These two need the lock.
  ApiOrder& Order(int64_t id);
  void Abort(int64_t id, Call& call, const absl::Status& status);

  const int32_t context_tokens_;
  const int32_t vocab_;
  mutable std::mutex mutex_;
  std::function<void()> wake_;  // null once closed
  std::map<int64_t, Call> calls_;
  std::map<int64_t, ApiOrder> orders_;
  int64_t next_id_ = 0;
  int64_t sequences_ = 0;
};

}  // namespace hone
