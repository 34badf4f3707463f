#include "services/rollout/model_runner.h"

#include <algorithm>
#include <bit>

namespace hone {
namespace {

// Four sizes to each doubling. The rows of padding read no KV, and so cost little.
int64_t RecordedRows(int64_t rows) {
  return RoundUp(rows, std::max<int64_t>(16, std::bit_floor<uint64_t>(rows) / 4));
}

Tensor Fetch(const Tensor& x) {
  return StagingBuffer(x.numel(), x.scalar_type(), x.device()).copy_(x, /*non_blocking=*/true);
}

}  // namespace

ModelRunner::ModelRunner(std::shared_ptr<const Decoder> decoder,
                         std::shared_ptr<const Adapter> adapter, const RunnerOptions& options)
    : options_(options), decoder_(std::move(decoder)), adapter_(std::move(adapter)) {
  const Backend& backend = decoder_->backend();
  // The page past the scheduler's takes the KV of the padding.
  for (const DecoderLayer& layer : decoder_->layers()) {
    states_.push_back(layer.AllocateState(options.pages + 1, options.fp8_cache));
  }
  lines_ = at::zeros({kLineCount, options.rows}, backend.options().dtype(at::kLong));
  logprobs_ = at::empty({options.rows}, backend.options().dtype(at::kFloat));
  logits_ = at::empty({options.rows, decoder_->config().vocab}, logprobs_.options());
  attention_ =
      backend.kernels->ReservePaged(options.rows, options.pages, decoder_->attention_shape());
  if (options.record && attention_) recorder_ = backend.kernels->NewRecorder();
  if (!recorder_) return;
  // Memory cannot be taken back from a trainer's cache while recording, so the largest step, on
  // padding alone, takes what all recordings need now.
  Decode({}, options.rows);
}

void ModelRunner::Use(std::shared_ptr<const Decoder> decoder,
                      std::shared_ptr<const Adapter> adapter) {
  if (decoder == decoder_ && adapter == adapter_) return;
  // Queued steps may still be reading the old ones.
  QueuedWork(lines_.device()).Await();
  decoder_ = std::move(decoder);
  adapter_ = std::move(adapter);
  recordings_.clear();
}

PendingTokens ModelRunner::Queue(const StepPlan& plan) {
  const int64_t draws = std::ssize(plan.drawing_rows);
  if (plan.decodes()) {
    Decode(plan, recorder_ ? std::min<int64_t>(RecordedRows(draws), options_.rows) : draws);
  } else {
    Prefill(plan);
  }
  // These two read the logits that the step left behind, and so are in no recording.
  const SampledTokens drawn = {lines_[kDrawn].narrow(0, 0, draws), logprobs_.narrow(0, 0, draws)};
  if (!plan.narrow_draws.empty()) {
    decoder_->backend().kernels->SampleNarrowly(logits_, plan.narrow_draws, drawn);
  }
  return {{Fetch(drawn.ids), Fetch(drawn.logprobs)},
          plan.ranked_draws.empty() ? SampledTokens() : Rank(plan),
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

void ModelRunner::Prefill(const StepPlan& plan) const {
  const at::Device device = lines_.device();
  Pass pass = decoder_->BeginPass(plan.tokens, plan.positions, adapter_.get());
  pass.states = states_;
  pass.slots = ToDevice(plan.slots, device);
  const Kernels& kernels = *decoder_->backend().kernels;
  std::unique_ptr<PagedAttention> extended;
  if (plan.extensions.empty()) {
    pass.packed = kernels.PlanPacked(plan.segments, decoder_->attention_shape());
  } else {
    extended = kernels.PlanExtended(plan.extensions, decoder_->attention_shape());
    pass.paged = extended.get();
  }
  Draw(decoder_->Infer(pass), ToDevice(plan.drawing_rows, device),
       ToDevice(plan.temperatures, device), ToDevice(plan.uniforms, device));
}

void ModelRunner::Decode(const StepPlan& plan, int64_t rows) {
  Upload(plan, rows);
  if (!attention_) {
    const Kernels& kernels = *decoder_->backend().kernels;
    return DecodeRows(rows, *kernels.PlanPaged(plan.groups, decoder_->attention_shape()));
  }
  attention_->Plan(plan.groups, static_cast<int32_t>(rows));
  if (const auto found = recordings_.find(rows); found != recordings_.end()) return found->second();
  // Running it first lets the libraries set themselves up, which they cannot do while recording.
  DecodeRows(rows, *attention_);
  if (recorder_)
    recordings_[rows] = recorder_->Record([this, rows] { DecodeRows(rows, *attention_); });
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
    floats[row] = real ? plan.temperatures[row] : 1;
    floats[width + row] = real ? plan.uniforms[row] : 0;
  }
  lines_.slice(0, kKnown).flatten().copy_(staged, /*non_blocking=*/true);
}

void ModelRunner::DecodeRows(int64_t rows, const PagedAttention& attention) const {
  const auto line = [&](Line which) { return lines_[which].narrow(0, 0, rows); };
  Pass pass = decoder_->BeginPass(lines_.flatten().gather(0, line(kSources)), line(kPositions),
                                  adapter_.get());
  pass.states = states_;
  pass.slots = line(kSlots);
  pass.paged = &attention;
  const Tensor floats = lines_[kFloats].view(at::kFloat);
  Draw(decoder_->Infer(pass), /*rows=*/{}, floats.narrow(0, 0, rows),
       floats.narrow(0, options_.rows, rows));
}

void ModelRunner::Draw(const Stream& stream, const Tensor& rows, const Tensor& temperatures,
                       const Tensor& uniforms) const {
  const LmHead& head = decoder_->head();
  const Tensor logits = head.Logits(head.Norm(stream, rows).normed, logits_);
  const SampledTokens sampled = decoder_->backend().kernels->Sample(logits, temperatures, uniforms);
  lines_[kDrawn].narrow(0, 0, logits.size(0)).copy_(sampled.ids);
  logprobs_.narrow(0, 0, logits.size(0)).copy_(sampled.logprobs);
}

}  // namespace hone
