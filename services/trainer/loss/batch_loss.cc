#include "services/trainer/loss/batch_loss.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {
namespace {

void Add(PolicyTerms& total, const PolicyTerms& part) {
  total.loss = total.loss.defined() ? total.loss + part.loss : part.loss;
  total.grad = total.grad.defined() ? total.grad + part.grad : part.grad;
  if (!part.dropped.defined()) return;
  total.dropped = total.dropped.defined() ? total.dropped | part.dropped : part.dropped;
}

// bool: the tokens that the policy drew. Undefined in a supervised batch.
Tensor SampledMask(const LossTokens& tokens) {
  Tensor mask;
  for (const Tensor& weights : {tokens.rl_weights, tokens.ref_kl_weights}) {
    if (weights.defined()) mask = mask.defined() ? mask | (weights != 0) : weights != 0;
  }
  return mask;
}

}  // namespace

BatchLoss::BatchLoss(const v1::TokenForest& forest, const v1::LossSpec& spec, CustomLoss* custom,
                     TokenValues* values)
    : forest_(forest),
      spec_(spec),
      counts_(forest),
      custom_(forest, counts_, spec, custom),
      values_(values) {}

PolicyTerms BatchLoss::BuiltIn(const LossTokens& tokens, const Tensor& logprobs) const {
  if (counts_.rl == 0) return {};
  const PolicyTokens policy = tokens.With(logprobs, tokens.rl_weights);
  if (spec_.type() != v1::LOSS_TYPE_CLIP) return PolicyLoss(policy, spec_);
  if (spec_.ratio() != v1::LOSS_SCOPE_SEQUENCE) return ClipLoss(policy, spec_);
  return SequenceClipLoss(policy, tokens.samples, std::ssize(counts_.sample_rl), spec_);
}

PolicyTerms BatchLoss::WithOtherTerms(PolicyTerms rl, const LossTokens& tokens,
                                      const Tensor& logprobs) const {
  if (tokens.reference_logprobs.defined()) {
    Add(rl, ReferenceKl(tokens.With(logprobs, spec_.reference_kl() * tokens.rl_weights),
                        tokens.reference_logprobs));
  }
  if (counts_.ref_kl > 0) {
    Add(rl, TeacherLoss(tokens.With(logprobs, tokens.ref_kl_weights), tokens.teacher_logprobs));
  }
  if (counts_.ce > 0) Add(rl, CrossEntropy(logprobs, tokens.ce_weights));
  return rl;
}

Tensor BatchLoss::Gradient(const LossTokens& tokens, const Tensor& logprobs) const {
  return WithOtherTerms(BuiltIn(tokens, logprobs), tokens, logprobs).grad;
}

absl::StatusOr<Tensor> BatchLoss::Settle(const LossTokens& tokens, const TokenScores& scores) {
  PolicyTerms rl;
  if (counts_.rl > 0 && spec_.type() == v1::LOSS_TYPE_CUSTOM) {
    HONE_ASSIGN_OR_RETURN(rl, custom_.Compute(tokens, scores.logprobs));
  } else {
    rl = BuiltIn(tokens, scores.logprobs);
  }
  const PolicyTerms terms = WithOtherTerms(std::move(rl), tokens, scores.logprobs);
  Tally(tokens, scores, terms);
  if (values_ != nullptr) Record(tokens, scores, terms);
  return terms.grad;
}

// Every part of a batch has the same sums.
void BatchLoss::Tally(const LossTokens& tokens, const TokenScores& scores,
                      const PolicyTerms& terms) {
  std::vector<Tensor> rows;
  sum_names_.clear();
  const auto sum = [&](const char* name, const Tensor& values, const Tensor& where = {}) {
    sum_names_.emplace_back(name);
    rows.push_back(where.defined() ? values.masked_fill(where == 0, 0) : values);
  };
  const Tensor& logprobs = scores.logprobs;
  const Tensor sampled = SampledMask(tokens);
  sum("loss", terms.loss);
  sum("entropy", scores.entropy, sampled);
  if (sampled.defined()) {
    sum("sampled", sampled);
    sum("mismatch_kl", MismatchKl(logprobs - tokens.sampler_logprobs), sampled);
  }
  if (terms.dropped.defined()) sum("dropped", terms.dropped);
  if (counts_.rl > 0 && spec_.type() == v1::LOSS_TYPE_CLIP) {
    sum("clipped_low", terms.dropped, tokens.advantages < 0);
    sum("clipped_high", terms.dropped, tokens.advantages > 0);
  }
  if (tokens.reference_logprobs.defined()) {
    const PolicyTokens unweighted = tokens.With(logprobs, tokens.rl_weights != 0);
    sum("reference_kl", ReferenceKl(unweighted, tokens.reference_logprobs).loss);
  }
  if (counts_.ref_kl > 0) sum("ref_kl", tokens.teacher_logprobs - logprobs, tokens.ref_kl_weights);
  if (counts_.ce > 0 && sampled.defined()) sum("nll", -logprobs, tokens.ce_weights);

  const Tensor sums = at::stack(rows).sum(1, /*keepdim=*/false, at::kDouble);
  sums_ = sums_.defined() ? sums_.add_(sums) : sums;
  tokens_ += logprobs.size(0);
}

void BatchLoss::Record(const LossTokens& tokens, const TokenScores& scores,
                       const PolicyTerms& terms) const {
  const auto record = [&](const char* name, const Tensor& values) {
    if (values.defined()) (*values_)[name].push_back(values);
  };
  record("trainer_logprobs", scores.logprobs);
  record("entropy", scores.entropy);
  record("is_masked", terms.dropped);
  record("reference_logprobs", tokens.reference_logprobs);
  record("teacher_logprobs", tokens.teacher_logprobs);
  record("loss", terms.loss / divisor());
  record("loss_gradient", terms.grad / divisor());
}

std::map<std::string, double> BatchLoss::Sums() const {
  std::map<std::string, double> sums = custom_.sums();
  sums["tokens"] = static_cast<double>(tokens_);
  const Tensor on_host = sums_.defined() ? sums_.cpu() : sums_;
  for (size_t i = 0; i < sum_names_.size(); ++i)
    sums[sum_names_[i]] = on_host.data_ptr<double>()[i];
  return sums;
}

v1::TrainMetrics BatchLoss::Metrics(std::map<std::string, double> sums) const {
  const auto tokens = static_cast<int64_t>(sums["tokens"]);
  const auto sampled = sums.contains("sampled") ? static_cast<int64_t>(sums["sampled"]) : tokens;
  const auto mean = [&](const char* name, int64_t count) {
    return sums[name] / static_cast<double>(std::max<int64_t>(count, 1));
  };
  v1::TrainMetrics metrics;
  metrics.set_loss(mean("loss", divisor()));
  metrics.set_entropy(mean("entropy", sampled));
  metrics.set_mismatch_kl(mean("mismatch_kl", sampled));
  // Tokens that skipped the model were not dropped.
  const int64_t droppable = std::max(sampled, counts_.rl);
  metrics.set_masked_fraction(mean("dropped", droppable));
  metrics.set_trained_tokens(tokens);
  const auto report = [&](const char* name, int64_t count) {
    if (sums.contains(name)) (*metrics.mutable_metrics())[name] = mean(name, count);
  };
  report("clipped_low", droppable);
  report("clipped_high", droppable);
  report("reference_kl", counts_.rl);
  report("ref_kl", counts_.ref_kl);
  report("nll", counts_.ce);
  for (const auto& [name, value] : CustomTerms::Means(sums)) {
    (*metrics.mutable_metrics())[name] = value;
  }
  return metrics;
}

}  // namespace hone
