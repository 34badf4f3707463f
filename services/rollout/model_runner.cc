#include "services/rollout/model_runner.h"

#include <algorithm>
#include <bit>

namespace hone {
namespace {

// Four sizes to each doubling. The rows of padding read no KV, and so cost little.
int64_t RecordedRows(int64_t rows) {
  return RoundUp(rows, std::max<int64_t>(16, std::bit_floor<uint64_t>(rows) / 4));
}

// The first `kept` rows stay.
void Lengthen(Tensor& pool, int64_t rows, int64_t kept) {
  if (!pool.defined() || pool.size(0) >= rows) return;
  std::vector<int64_t> shape = pool.sizes().vec();
  shape[0] = rows;
  Tensor larger = pool.new_empty(shape);
  larger.narrow(0, 0, kept).copy_(pool.narrow(0, 0, kept));
  pool = std::move(larger);
}

Tensor Fetch(const Tensor& x) {
  return StagingBuffer(x.numel(), x.scalar_type(), x.device())
      .copy_(x.flatten(), /*non_blocking=*/true);
}

}  // namespace

ModelRunner::ModelRunner(AdaptedModel model, const RunnerOptions& options)
    : options_(options),
      kernels_(*model.decoder->backend().kernels),
      shape_(model.decoder->attention_shape()) {
  const Decoder& decoder = *(models_[0] = std::move(model)).decoder;
  const Backend& backend = decoder.backend();
  // The page and the state past the scheduler's are the padding's.
  for (const DecoderLayer& layer : decoder.layers()) {
    states_.push_back(
        layer.AllocateState({options.pages + 1, options.states + 1, options.fp8_cache}));
  }
  lines_ = at::zeros({kLineCount, options.rows}, backend.options().dtype(at::kLong));
  logprobs_ = at::empty({options.rows}, backend.options().dtype(at::kFloat));
  logits_ = at::empty({options.rows, decoder.config().vocab}, logprobs_.options());
  if (const ModelConfig& config = decoder.config(); config.RoutedPerToken() > 0) {
    experts_ = lines_.new_empty(
        {options.rows, config.ExpertLayers(config.layers), config.experts->active}, at::kInt);
  }
  attention_ = kernels_.ReservePaged(options.rows, options.pages, shape_);
  if (options.record && attention_ && decoder.recordable()) recorder_ = kernels_.NewRecorder();
  if (!records()) return;
  // Memory cannot be taken back from a trainer's cache while recording, so the largest step, on
  // padding alone, takes what all recordings need now.
  Decode({}, options.rows);
}

bool ModelRunner::records() const {
  if (!recorder_ || models_.size() != 1) return false;
  const auto& adapter = models_.begin()->second.adapter;
  return !adapter || adapter->recordable();
}

void ModelRunner::ForgetRecordings() {
  // Queued steps may still be reading what is about to go.
  QueuedWork(lines_.device()).Await();
  recordings_.clear();
}

void ModelRunner::Use(TenantId tenant, AdaptedModel model) {
  AdaptedModel& used = models_[tenant];
  if (model.decoder == used.decoder && model.adapter == used.adapter) return;
  ForgetRecordings();
  used = std::move(model);
}

void ModelRunner::Drop(TenantId tenant) {
  ForgetRecordings();
  models_.erase(tenant);
}

void ModelRunner::Enlarge(int32_t pages, int32_t pages_to_keep, int32_t states) {
  if (pages <= options_.pages && states <= options_.states) return;
  pages = std::max(pages, options_.pages);
  ForgetRecordings();
  // One pool at a time, so that there is never a second cache. If memory runs out midway, some are
  // only larger than they need be.
  for (LayerState& state : states_) {
    for (Tensor* pool : {&state.kv.keys, &state.kv.values, &state.kv.scales}) {
      Lengthen(*pool, (int64_t{pages} + 1) * kPageTokens, int64_t{pages_to_keep} * kPageTokens);
    }
    for (Tensor* pool : {&state.recurrent.matrices, &state.recurrent.history}) {
      Lengthen(*pool, states + 1, options_.states);
      if (pool->defined()) (*pool)[-1].zero_();
    }
  }
  attention_ = kernels_.ReservePaged(options_.rows, pages, shape_);
  options_.pages = pages;
  options_.states = std::max(states, options_.states);
}

const Decoder& ModelRunner::DecoderFor(Ranges ranges) const {
  return *(models_.size() == 1 ? models_.begin()->second : models_.at(ranges[0].tenant)).decoder;
}

Pass ModelRunner::BeginPass(Ranges ranges, Tensor tokens, const Tensor& positions) const {
  const bool sole = models_.size() == 1;
  Pass pass = DecoderFor(ranges).BeginPass(std::move(tokens), positions,
                                           sole ? models_.begin()->second.adapter.get() : nullptr);
  pass.states = states_;
  if (sole) return pass;
  for (const auto& [tenant, begin, end] : ranges) {
    if (const auto& adapter = models_.at(tenant).adapter) {
      pass.adapters.push_back({begin, end, adapter.get()});
    }
  }
  return pass;
}

PendingTokens ModelRunner::Queue(const StepPlan& plan) {
  const int64_t draws = std::ssize(plan.drawing_rows);
  Tensor experts;
  if (plan.decodes()) {
    Decode(plan, records() ? std::min<int64_t>(RecordedRows(draws), options_.rows) : draws);
    if (plan.returns_experts) experts = experts_.narrow(0, 0, draws);
  } else {
    experts = Prefill(plan);
  }
  // These two read the logits that the step left behind, and so are in no recording.
  const SampledTokens drawn = {lines_[kDrawn].narrow(0, 0, draws), logprobs_.narrow(0, 0, draws)};
  if (!plan.narrow_draws.empty()) {
    kernels_.SampleNarrowly(logits_, plan.narrow_draws, drawn);
  }
  return {{Fetch(drawn.ids), Fetch(drawn.logprobs)},
          plan.ranked_draws.empty() ? SampledTokens() : Rank(plan),
          experts.defined() ? Fetch(experts) : Tensor(),
          QueuedWork(lines_.device())};
}

SampledTokens ModelRunner::Rank(const StepPlan& plan) const {
  constexpr int64_t kRowsAtOnce = 32;  // of logits, copied
  const Tensor temperatures = ToDevice(plan.temperatures, lines_.device()).unsqueeze(1);
  const Tensor divisors = temperatures.masked_fill(temperatures == 0, 1);
  std::vector<Tensor> ids;
  std::vector<Tensor> logprobs;
  for (const Tensor& rows : ToDevice(plan.ranked_draws, lines_.device()).split(kRowsAtOnce)) {
    const Tensor scaled = logits_.index_select(0, rows).div_(divisors.index_select(0, rows));
    std::tie(logprobs.emplace_back(), ids.emplace_back()) =
        scaled.log_softmax(1).topk(top_count(), 1);
  }
  return {Fetch(at::cat(ids).flatten()), Fetch(at::cat(logprobs).flatten())};
}

Tensor ModelRunner::Prefill(const StepPlan& plan) const {
  const at::Device device = lines_.device();
  Pass pass =
      BeginPass(plan.ranges, ToDevice(plan.tokens, device), ToDevice(plan.positions, device));
  pass.slots = ToDevice(plan.slots, device);
  if (!plan.states_from.empty()) pass.state_slots.from = ToDevice(plan.states_from, device);
  if (!plan.states_to.empty()) pass.state_slots.to = ToDevice(plan.states_to, device);
  if (plan.returns_experts) {
    pass.routing.chosen =
        experts_.new_empty({pass.tokens.size(0), experts_.size(1), experts_.size(2)});
  }
  for (const auto& [prompt_row, images] : plan.images) {
    for (const PassImage& image : images->all) {
      const int64_t row = prompt_row + image.first_row;
      DecoderFor(plan.ranges).AddImage(row, plan.positions[row], image.pixels, pass);
    }
  }
  std::unique_ptr<PagedAttention> extended;
  if (plan.extensions.empty()) {
    DecoderFor(plan.ranges).PlanPacked(plan.segments, pass);
  } else {
    extended = kernels_.PlanExtended(plan.extensions, shape_);
    pass.paged = extended.get();
    pass.extensions = plan.extensions;
  }
  Draw(DecoderFor(plan.ranges), pass, ToDevice(plan.drawing_rows, device),
       ToDevice(plan.temperatures, device), ToDevice(plan.uniforms, device));
  return pass.routing.chosen;
}

void ModelRunner::Decode(const StepPlan& plan, int64_t rows) {
  Upload(plan, rows);
  if (!attention_) return DecodeRows(plan, rows, *kernels_.PlanPaged(plan.groups, shape_));
  attention_->Plan(plan.groups, static_cast<int32_t>(rows));
  if (const auto found = recordings_.find(rows); found != recordings_.end()) return found->second();
  // Running it first lets the libraries set themselves up, which they cannot do while recording.
  DecodeRows(plan, rows, *attention_);
  if (!records()) return;
  recordings_[rows] = recorder_->Record([this, rows] { DecodeRows({}, rows, *attention_); });
}

void ModelRunner::Upload(const StepPlan& plan, int64_t rows) const {
  const int64_t width = options_.rows;
  const Tensor staged = StagingBuffer((kLineCount - kKnown) * width, at::kLong, lines_.device());
  const auto line = [&](Line which) {
    return staged.data_ptr<int64_t>() + (which - kKnown) * width;
  };
  auto* floats = reinterpret_cast<float*>(line(kFloats));
  for (int64_t row = 0; row < rows; ++row) {
    const bool real = row < std::ssize(plan.tokens);
    line(kKnown)[row] = real ? plan.tokens[row] : 0;
    line(kSources)[row] =
        real && plan.awaited_draws[row] >= 0 ? plan.awaited_draws[row] : width + row;
    line(kPositions)[row] = real ? plan.positions[row] : 0;
    line(kSlots)[row] = real ? plan.slots[row] : int64_t{options_.pages} * kPageTokens;
    const bool has_state = real && !plan.states_to.empty();
    line(kStatesFrom)[row] = has_state ? plan.states_from[row] : options_.states;
    line(kStatesTo)[row] = has_state ? plan.states_to[row] : options_.states;
    floats[row] = real ? plan.temperatures[row] : 1;
    floats[width + row] = real ? plan.uniforms[row] : 0;
  }
  lines_.slice(0, kKnown).flatten().copy_(staged, /*non_blocking=*/true);
}

// A recording has an empty plan.
void ModelRunner::DecodeRows(const StepPlan& plan, int64_t rows,
                             const PagedAttention& attention) const {
  const Ranges ranges = plan.ranges;
  const auto line = [&](Line which) { return lines_[which].narrow(0, 0, rows); };
  Pass pass = BeginPass(ranges, lines_.flatten().gather(0, line(kSources)), line(kPositions));
  pass.slots = line(kSlots);
  pass.state_slots = {line(kStatesFrom), line(kStatesTo)};
  pass.paged = &attention;
  pass.groups = plan.groups;
  if (experts_.defined()) pass.routing.chosen = experts_.narrow(0, 0, rows);
  const Tensor floats = lines_[kFloats].view(at::kFloat);
  Draw(DecoderFor(ranges), pass, /*rows=*/{}, floats.narrow(0, 0, rows),
       floats.narrow(0, options_.rows, rows));
}

void ModelRunner::Draw(const Decoder& decoder, const Pass& pass, const Tensor& rows,
                       const Tensor& temperatures, const Tensor& uniforms) const {
  const LmHead& head = decoder.head();
  const Tensor logits = head.Logits(head.Norm(decoder.Infer(pass), rows).normed, logits_);
  const SampledTokens sampled = kernels_.Sample(logits, temperatures, uniforms);
  lines_[kDrawn].narrow(0, 0, logits.size(0)).copy_(sampled.ids);
  logprobs_.narrow(0, 0, logits.size(0)).copy_(sampled.logprobs);
}

}  // namespace hone
