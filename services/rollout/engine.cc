#include "services/rollout/engine.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace hone {

SchedulerLimits ChooseLimits(const Decoder& decoder, const v1::RunSpec& spec) {
  const bool cpu = decoder.backend().device.is_cpu();
  SchedulerLimits limits = {.running_sequences = cpu ? 256 : 1024,
                            .prefill_tokens = cpu ? 1024 : 16384};

  const v1::RolloutSpec& rollout = spec.rollout();
  const int64_t groups = int64_t{rollout.prompts_per_step()} * (rollout.max_staleness() + 1);
  // Evaluation may run any number of sequences, but can wait for pages.
  const int64_t wanted =
      groups * (PagesFor(spec.model().seq_len()) +
                int64_t{rollout.group_size()} * (PagesFor(rollout.max_tokens()) + 1));
  int64_t page_bytes = 0;
  for (const DecoderLayer& layer : decoder.layers()) page_bytes += layer.StateBytesPerPage();
  // The rest is for a trainer on the same device.
  const int64_t affordable = decoder.backend().FreeBytes() * 2 / 5 / page_bytes;
  limits.pages =
      static_cast<int32_t>(std::clamp<int64_t>(std::min(wanted, affordable), 1, 1 << 24));
  return limits;
}

Engine::Engine(ServedWeights weights, const SchedulerLimits& limits)
    : weights_(std::move(weights)), scheduler_(limits) {
  for (const DecoderLayer& layer : weights_.decoder->layers()) {
    states_.push_back(layer.AllocateState(limits.pages));
  }
}

absl::Status Engine::Start(v1::StartGroup request) {
  const int64_t vocab = weights_.decoder->config().vocab;
  for (const int32_t id : request.prompt_ids()) {
    if (id >= 0 && id < vocab) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "a prompt has token ", id, ", but the model has ", vocab, ". Use the model's tokenizer."));
  }
  return scheduler_.Start(std::move(request));
}

absl::StatusOr<Engine::StepResult> Engine::Step() {
  const StepPlan plan = scheduler_.Plan();
  const SampledTokens sampled = Run(plan);
  const Tensor ids = sampled.ids.cpu();
  const Tensor logprobs = sampled.logprobs.cpu();
  const std::span values(logprobs.data_ptr<float>(), logprobs.numel());
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return absl::InternalError(
        absl::StrCat("the weights of step ", weights_.version.step(),
                     " give logits that are not finite. If training caused it, lower optim.lr."));
  }
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  return StepResult{.finished = scheduler_.Advance({ids.data_ptr<int64_t>(), values.size()}, values,
                                                   weights_.version, now),
                    .prefilled_tokens = plan.segments.empty() ? 0 : std::ssize(plan.tokens),
                    .sampled_tokens = std::ssize(values)};
}

SampledTokens Engine::Run(const StepPlan& plan) const {
  const Decoder& decoder = *weights_.decoder;
  const Kernels& kernels = *decoder.backend().kernels;
  const at::Device device = decoder.backend().device;
  Pass pass = decoder.BeginPass(plan.tokens, plan.positions, weights_.adapter.get());
  pass.states = states_;
  pass.slots = ToDevice(plan.slots, device);
  Tensor rows;
  if (plan.segments.empty()) {
    pass.paged = kernels.PlanPaged(plan.groups, device);
  } else {
    pass.packed = kernels.PlanPacked(plan.segments, device);
    rows = ToDevice(plan.drawing_rows, device);
  }
  return kernels.Sample(decoder.head().Forward(decoder.Infer(pass), rows).logits,
                        ToDevice(plan.temperatures, device), ToDevice(plan.uniforms, device));
}

}  // namespace hone
