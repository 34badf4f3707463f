#include "services/rollout/engine_loop.h"

#include "common/base/status.h"
#include "services/rollout/scorer.h"

namespace hone {
namespace {

constexpr Client kApi = {Owner::kApi};

}  // namespace

EngineLoop::EngineLoop(ServedWeights weights, const EngineOptions& options, int32_t context_tokens,
                       std::function<void()> wake, Metrics& metrics)
    : engine_(std::move(weights), options),
      // The prompt and the completion may each leave a page part empty.
      desk_(std::make_shared<ApiDesk>(
          std::min(context_tokens, (options.limits.pages - 1) * kPageTokens),
          static_cast<int32_t>(engine_.weights().decoder->config().vocab), std::move(wake))),
      sampled_(metrics.Counter("hone_rollout_sampled_tokens_total", "Tokens sampled.")),
      prefilled_(metrics.Counter("hone_rollout_prefilled_tokens_total", "Tokens prefilled.")),
      preemptions_(metrics.Counter("hone_rollout_preemptions_total",
                                   "Sequences that gave up their KV pages.")),
      decodes_(metrics.Counter("hone_rollout_decode_steps_total", "Decode steps.")),
      shared_decodes_(metrics.Counter("hone_rollout_shared_decode_steps_total",
                                      "Decode steps with the sequences of several runs.")),
      kv_use_(metrics.Gauge("hone_rollout_kv_usage_ratio", "The share of KV pages in use.")) {}

EngineLoop::~EngineLoop() {
  desk_->Close();
  kv_use_.Set(0);
}

absl::Status EngineLoop::Start(int64_t call, const ApiRequest& request) {
  if (request.prompt_logprobs) {
    const ServedWeights& weights = engine_.weights();
    // The memory plan has no room set aside for this pass.
    try {
      desk_->DeliverPrompt(call, ScorePrompt(*weights.decoder, weights.adapter.get(),
                                             request.prompt_ids, request.top_logprobs));
    } catch (const c10::OutOfMemoryError&) {
      return absl::ResourceExhaustedError("there is no memory to score a prompt of this length");
    }
  }
  if (request.max_tokens == 0) return absl::OkStatus();
  v1::StartGroup group;
  group.set_group_id(call);
  group.mutable_prompt_ids()->Assign(request.prompt_ids.begin(), request.prompt_ids.end());
  group.mutable_seeds()->Assign(request.seeds.begin(), request.seeds.end());
  group.mutable_stop_token_ids()->Assign(request.stop_token_ids.begin(),
                                         request.stop_token_ids.end());
  group.set_max_tokens(request.max_tokens);
  group.set_temperature(request.temperature);
  group.set_top_p(request.top_p);
  group.set_top_k(request.top_k);
  return engine_.Start(std::move(group), kApi, request.top_logprobs);
}

void EngineLoop::TakeOrders() {
  // A step comes between any two passes that score a prompt, and a flood of calls cannot delay it.
  for (int taken = 0; taken < kMostApiSequences; ++taken) {
    const std::optional<ApiOrder> order = desk_->NextOrder();
    if (!order) return;
    if (order->start) {
      const absl::Status started = Start(order->call, *order->start);
      if (!started.ok()) desk_->Fail(order->call, started);
    }
    for (const int32_t sequence : order->ended) engine_.End(order->call, sequence, kApi);
    if (order->dropped) engine_.Release(order->call, kApi);
    if (order->start && order->start->prompt_logprobs) return;
  }
}

Engine::StepResult EngineLoop::Step() {
  TakeOrders();
  Engine::StepResult result = engine_.Step();
  sampled_.Increment(static_cast<double>(result.sampled_tokens));
  prefilled_.Increment(static_cast<double>(result.prefilled_tokens));
  preemptions_.Increment(static_cast<double>(result.preemptions));
  if (result.decoded_tenants > 0) decodes_.Increment();
  if (result.decoded_tenants > 1) shared_decodes_.Increment();
  NoteCacheUse();
  desk_->Deliver(std::exchange(result.api_tokens, {}));
  return result;
}

}  // namespace hone
