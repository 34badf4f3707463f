#include "services/rollout/engine.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/model/image_pixels.h"

namespace hone {
namespace {

template <typename T>
std::span<const T> Values(const Tensor& x) {
  return x.defined() ? std::span<const T>(x.data_ptr<T>(), x.numel()) : std::span<const T>();
}

// A GPU's forest kernel gives a neighbouring prompt's values a weight of 0, which a NaN survives.
SchedulerLimits ForDevice(SchedulerLimits limits, const Backend& backend) {
  limits.mixed_prefills = backend.device.is_cpu();
  return limits;
}

absl::Status NotFinite(const v1::WeightVersion& version) {
  return absl::InternalError(
      absl::StrCat("the weights of step ", version.step(),
                   " give logits that are not finite. If training caused it, lower optim.lr."));
}

}  // namespace

Engine::Engine(ServedWeights weights, const EngineOptions& options)
    : vocab_(weights.decoder->config().vocab),
      routed_(weights.decoder->config().RoutedPerToken()),
      needs_images_(options.needs_images),
      scheduler_(ForDevice(options.limits, weights.decoder->backend())),
      runner_({weights.decoder, weights.adapter},
              {options.limits.pages, options.limits.running_sequences, options.fp8_cache,
               options.graphs, options.limits.states}) {
  tenants_[0] = {.pages = options.limits.pages, .states = options.limits.states};
  Serve(std::move(weights));
}

TenantId Engine::AddTenant(ServedWeights weights, int32_t pages, int32_t shortest_completion,
                           int32_t states) {
  Tenant all = {.pages = pages, .states = states};
  for (const auto& [id, tenant] : tenants_) {
    all.pages += tenant.pages;
    all.states += tenant.states;
  }
  runner_.Enlarge(all.pages, scheduler_.pages_reached(), all.states);
  scheduler_.Enlarge(all.pages, all.states);
  const TenantId tenant = scheduler_.AddTenant(shortest_completion);
  tenants_[tenant] = {.pages = pages, .states = states};
  Serve(std::move(weights), tenant);
  return tenant;
}

void Engine::RemoveTenant(TenantId tenant) {
  scheduler_.RemoveTenant(tenant);
  runner_.Drop(tenant);
  tenants_.erase(tenant);
}

void Engine::Serve(ServedWeights weights, TenantId tenant) {
  runner_.Use(tenant, {weights.decoder, weights.adapter});
  scheduler_.SetDecoder(tenant, weights.decoder.get());
  tenants_.at(tenant).weights = std::move(weights);
}

absl::Status Engine::CheckIds(absl::Span<const int32_t> ids) const {
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab_) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "a prompt has token ", id, ", but the model has ", vocab_, ". Use the model's tokenizer."));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const PromptImages>> Engine::LoadImages(
    const v1::StartGroup& request, TenantId tenant) const {
  if (request.images().empty()) return nullptr;
  if (!LieWithin(request.images(), request.prompt_ids_size())) {
    return absl::FailedPreconditionError("a group has an image outside its prompt");
  }
  const ModelConfig& model = weights(tenant).decoder->config();
  auto images = std::make_shared<PromptImages>();
  for (const v1::ImageRef& image : request.images()) {
    absl::StatusOr<Tensor> pixels = LoadPixels(image, model);
    if (absl::IsNotFound(pixels.status()) && !needs_images_)
      pixels = BlankPixels(image, *model.vision);
    HONE_RETURN_IF_ERROR(pixels.status());
    images->all.push_back({image.first_token(), *std::move(pixels)});
  }
  return images;
}

absl::Status Engine::Start(v1::StartGroup request, Client client, int32_t top_logprobs) {
  HONE_RETURN_IF_ERROR(CheckIds(request.prompt_ids()));
  if (request.returns_experts() && routed_ == 0) {
    return absl::FailedPreconditionError("a group asks for its experts, and the model has none");
  }
  HONE_ASSIGN_OR_RETURN(auto images, LoadImages(request, client.tenant));
  return scheduler_.Start(std::move(request), client, top_logprobs, std::move(images));
}

absl::Status Engine::Extend(const v1::ExtendSequence& request, Client client) {
  HONE_RETURN_IF_ERROR(CheckIds(request.token_ids()));
  return scheduler_.Extend(request, client);
}

void Engine::Queue(const StepPlan& plan) {
  TenantVersions versions;
  for (const TenantRows& rows : plan.ranges) versions[rows.tenant] = weights(rows.tenant).version;
  queued_.push_back(
      {runner_.Queue(plan), std::move(versions), plan.decodes() ? 0 : std::ssize(plan.tokens)});
}

Engine::StepResult Engine::Step() {
  const int64_t preemptions = scheduler_.preemptions();
  while (const std::optional<StepPlan> plan = scheduler_.Plan()) Queue(*plan);
  StepResult result;
  result.preemptions = scheduler_.preemptions() - preemptions;
  if (queued_.empty()) return result;

  const QueuedStep step = std::move(queued_.front());
  queued_.pop_front();
  const auto& [drawn, top, experts, work] = step.pending;
  work.Await();
  const StepTokens tokens = {Values<int64_t>(drawn.ids),
                             Values<float>(drawn.logprobs),
                             Values<int64_t>(top.ids),
                             Values<float>(top.logprobs),
                             runner_.top_count(),
                             Values<int32_t>(experts),
                             routed_};
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  static_cast<StepOutcome&>(result) = scheduler_.Advance(tokens, step.versions, now);
  for (const auto& [tenant, run] : result.runs) {
    if (!run.finite) result.failures[tenant] = NotFinite(step.versions.at(tenant));
  }
  for (const auto& [tenant, why] : result.failures) result.runs.erase(tenant);
  if (step.prefilled_tokens == 0) result.decoded_tenants = std::ssize(step.versions);
  result.prefilled_tokens = step.prefilled_tokens;
  result.sampled_tokens = std::ssize(tokens.ids);
  return result;
}

}  // namespace hone
