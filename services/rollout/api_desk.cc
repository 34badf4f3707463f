#include "services/rollout/api_desk.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"

namespace hone {
namespace {

// Dividing by less could overflow the logits.
constexpr float kLeastTemperature = 1e-5;

absl::Status Stopped() { return absl::UnavailableError("the engine has stopped"); }
absl::Status NotFinite() { return absl::InternalError("the model's logits are not finite"); }

bool IsFinite(const ScoredToken& token) { return std::isfinite(token.logprob); }

}  // namespace

class ApiDesk::Handle final : public ApiCall {
 public:
  Handle(std::shared_ptr<ApiDesk> desk, int64_t id, Call& call)
      : desk_(std::move(desk)), id_(id), call_(call) {}

  ~Handle() override {
    const std::lock_guard lock(desk_->mutex_);
    if (call_.request) {
      desk_->orders_.erase(id_);
    } else if (!call_.done()) {
      desk_->Order(id_).dropped = true;
    }
    desk_->sequences_ -= std::ssize(call_.open);
    desk_->calls_.erase(id_);
  }

  absl::StatusOr<ApiUpdate> Read(absl::Duration wait) override {
    std::unique_lock lock(desk_->mutex_);
    // The clock's arithmetic would overflow on an infinite wait.
    call_.changed.wait_for(lock, absl::ToChronoNanoseconds(std::min(wait, absl::Hours(24))), [&] {
      return !call_.status.ok() || call_.done() || !call_.update.tokens.empty() ||
             !call_.update.prompt.empty();
    });
    HONE_RETURN_IF_ERROR(call_.status);
    call_.update.done = call_.done();
    return std::exchange(call_.update, {});
  }

  void End(int32_t sequence) override {
    const std::lock_guard lock(desk_->mutex_);
    std::erase_if(call_.update.tokens,
                  [sequence](const ApiToken& token) { return token.sequence == sequence; });
    if (static_cast<size_t>(sequence) >= call_.open.size() || !call_.open[sequence]) return;
    call_.open[sequence] = false;
    desk_->Order(id_).ended.push_back(sequence);
  }

 private:
  const std::shared_ptr<ApiDesk> desk_;
  const int64_t id_;
  Call& call_;
};

bool ApiDesk::Call::done() const {
  return !awaits_prompt && std::find(open.begin(), open.end(), true) == open.end();
}

absl::Status ApiDesk::Check(const ApiRequest& request) const {
  const int64_t prompt = std::ssize(request.prompt_ids);
  if (prompt == 0) return BadInput("the prompt has no tokens");
  if (request.max_tokens < 0) return BadInput("max_tokens cannot be negative");
  if (prompt + request.max_tokens > context_tokens_) {
    return BadInput("the prompt's ", prompt, " tokens and max_tokens ", request.max_tokens,
                    " come to more than the context of ", context_tokens_, " tokens");
  }
  for (const int32_t id : request.prompt_ids) {
    if (id < 0 || id >= vocab_) return BadInput("token ", id, " is not from 0 to ", vocab_ - 1);
  }
  if (request.seeds.empty() || std::ssize(request.seeds) > kMostApiSeeds) {
    return BadInput("n must be from 1 to ", kMostApiSeeds);
  }
  if (!std::isfinite(request.temperature) || request.temperature < 0) {
    return BadInput("temperature must be 0 or more");
  }
  if (!(request.top_p >= 0 && request.top_p <= 1)) return BadInput("top_p must be from 0 to 1");
  if (request.top_k < 0) return BadInput("top_k must be 0 or more");
  if (request.top_logprobs < 0 || request.top_logprobs > kMostTopLogProbs) {
    return BadInput("top_logprobs must be from 0 to ", kMostTopLogProbs);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ApiCall>> ApiDesk::Submit(ApiRequest request) {
  HONE_RETURN_IF_ERROR(Check(request));
  if (request.temperature < kLeastTemperature) request.temperature = 0;
  const std::lock_guard lock(mutex_);
  if (!wake_) return Stopped();
  if (sequences_ + std::ssize(request.seeds) > kMostApiSequences) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server holds ", sequences_, " sequences, and takes at most ", kMostApiSequences));
  }
  sequences_ += std::ssize(request.seeds);
  const int64_t id = next_id_++;
  Call& call = calls_[id];
  call.open.assign(request.seeds.size(), request.max_tokens > 0);
  call.awaits_prompt = request.prompt_logprobs;
  call.request = std::move(request);
  Order(id);
  return std::make_unique<Handle>(shared_from_this(), id, call);
}

ApiOrder& ApiDesk::Order(int64_t id) {
  if (orders_.empty() && wake_) wake_();
  return orders_[id];
}

bool ApiDesk::has_orders() const {
  const std::lock_guard lock(mutex_);
  return !orders_.empty();
}

std::optional<ApiOrder> ApiDesk::NextOrder() {
  const std::lock_guard lock(mutex_);
  if (orders_.empty()) return std::nullopt;
  auto oldest = orders_.extract(orders_.begin());
  ApiOrder& order = oldest.mapped();
  order.call = oldest.key();
  if (const auto call = calls_.find(order.call); call != calls_.end()) {
    order.start = std::exchange(call->second.request, std::nullopt);
  }
  return std::move(order);
}

void ApiDesk::DeliverPrompt(int64_t id, std::vector<ScoredToken> prompt) {
  const std::lock_guard lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (!std::ranges::all_of(prompt, IsFinite)) return Abort(id, call, NotFinite());
  call.update.prompt = std::move(prompt);
  call.awaits_prompt = false;
  call.changed.notify_one();
}

void ApiDesk::Deliver(std::vector<std::pair<int64_t, ApiToken>> tokens) {
  const std::lock_guard lock(mutex_);
  for (auto& [id, token] : tokens) {
    const auto found = calls_.find(id);
    if (found == calls_.end() || !found->second.open[token.sequence]) continue;
    Call& call = found->second;
    if (!IsFinite(token)) Abort(id, call, NotFinite());
    call.open[token.sequence] = token.finish == Finish::kNotYet;
    call.update.tokens.push_back(std::move(token));
    call.changed.notify_one();
  }
}

void ApiDesk::Abort(int64_t id, Call& call, const absl::Status& status) {
  call.status.Update(status);
  call.changed.notify_one();
  Order(id).dropped = true;
}

void ApiDesk::Fail(int64_t id, const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  if (const auto found = calls_.find(id); found != calls_.end()) Abort(id, found->second, status);
}

void ApiDesk::Close() {
  const std::lock_guard lock(mutex_);
  wake_ = nullptr;
  for (auto& [id, call] : calls_) {
    if (!call.done()) Abort(id, call, Stopped());
  }
}

}  // namespace hone
