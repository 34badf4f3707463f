// CpuKernels' passes over rows of logits.
#include <algorithm>
#include <cmath>
#include <vector>

#include "common/kernels/cpu/cpu_kernels.h"
#include "common/kernels/cpu/rows.h"

namespace hone {
namespace {

using cpu::Row;

// The softmax of one row. Stretches are summed in fp32 and joined in double, so that a large
// vocabulary loses no precision, and so that a draw searches only one of them.
class RowSoftmax {
 public:
  RowSoftmax(const float* logits, int64_t vocab, float temperature)
      : logits_(logits),
        vocab_(vocab),
        scale_(1 / temperature),
        shift_(cpu::Max(logits, vocab) * scale_) {
    for (int64_t begin = 0; begin < vocab; begin += kStretch) {
      const cpu::ExpSums sums =
          cpu::SumExp(logits + begin, scale_, shift_, std::min(kStretch, vocab - begin));
      cumulative_.push_back(cumulative_.back() + sums.plain);
      weighted_ += sums.weighted;
    }
  }

  float Lse() const { return static_cast<float>(shift_ + std::log(total())); }
  float Entropy() const { return static_cast<float>(std::log(total()) - weighted_ / total()); }
  float LogProb(int64_t id) const { return static_cast<float>(Shifted(id) - std::log(total())); }

  int64_t Draw(float uniform) const {
    const double point = uniform * total();
    const auto after = std::upper_bound(cumulative_.begin() + 1, cumulative_.end() - 1, point);
    const int64_t begin = (after - cumulative_.begin() - 1) * kStretch;
    const int64_t end = std::min(vocab_, begin + kStretch);
    double sum = *(after - 1);
    for (int64_t id = begin; id < end; ++id) {
      sum += std::exp(Shifted(id));
      if (sum > point) return id;
    }
    // Rounding left the point just past the stretch.
    return std::max_element(logits_ + begin, logits_ + end) - logits_;
  }

  int64_t Draw(const NarrowDraw& draw) const {
    const bool counted = draw.top_k > 0 && draw.top_k < vocab_;
    // All the tokens under this have less than 1 - top_p between them, so they need no sorting.
    const double least = counted ? -INFINITY : (Lse() + std::log((1.0 - draw.top_p) / 2 / vocab_));
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < vocab_; ++id) {
      if (logits_[id] * scale_ >= least) ids.push_back(id);
    }
    // Logits that are not numbers cannot be sorted. The log-prob will show them.
    if (ids.empty() || !std::isfinite(total())) return 0;
    const auto likelier = [&](int32_t a, int32_t b) {
      return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b;
    };
    if (counted && draw.top_k < std::ssize(ids)) {
      std::ranges::nth_element(ids, ids.begin() + draw.top_k, likelier);
      ids.resize(draw.top_k);
    }
    std::ranges::sort(ids, likelier);
    std::vector<double> sums;
    double sum = 0;
    for (const int32_t id : ids) sums.push_back(sum += std::exp(Shifted(id)));
    const double wanted = draw.top_p * (counted ? sum : total());
    const auto last = std::lower_bound(sums.begin(), sums.end() - 1, wanted);
    return ids[std::upper_bound(sums.begin(), last, draw.uniform * *last) - sums.begin()];
  }

 private:
  static constexpr int64_t kStretch = 256;

  double total() const { return cumulative_.back(); }
  double Shifted(int64_t id) const { return double{logits_[id]} * scale_ - shift_; }

  const float* logits_;
  int64_t vocab_;
  float scale_;
  float shift_;
  std::vector<double> cumulative_ = {0};
  double weighted_ = 0;
};

}  // namespace

TokenScores CpuKernels::ScoreTokens(const Tensor& logits, const Tensor& targets, float temperature,
                                    std::optional<at::ScalarType> slope_type) const {
  const auto per_token = [&] { return at::empty({logits.size(0)}, logits.options()); };
  TokenScores out = {per_token(), per_token()};
  const auto target = targets.accessor<int64_t, 1>();
  cpu::ForEachRow(logits, [&](int64_t row) {
    float* x = Row(logits, row);
    const RowSoftmax softmax(x, logits.size(1), temperature);
    *Row(out.logprobs, row) = softmax.LogProb(target[row]);
    *Row(out.entropy, row) = softmax.Entropy();
    if (!slope_type) return;
    cpu::ScaledExp(x, 1 / temperature, softmax.Lse(), -1, logits.size(1), x);
    x[target[row]] += 1;
  });
  if (!slope_type) return out;
  out.slope = logits.to(*slope_type);
  out.slope_scale = per_token().fill_(1 / temperature);
  return out;
}

SampledTokens CpuKernels::Sample(const Tensor& logits, const Tensor& temperatures,
                                 const Tensor& uniforms) const {
  const int64_t vocab = logits.size(1);
  const SampledTokens out = {at::empty({logits.size(0)}, at::kLong),
                             at::empty({logits.size(0)}, at::kFloat)};
  cpu::ForEachRow(logits, [&](int64_t row) {
    const float* x = Row(logits, row);
    const float temperature = *Row(temperatures, row);
    const bool greedy = temperature == 0;
    const RowSoftmax softmax(x, vocab, greedy ? 1 : temperature);
    const int64_t id =
        greedy ? std::max_element(x, x + vocab) - x : softmax.Draw(*Row(uniforms, row));
    out.ids.data_ptr<int64_t>()[row] = id;
    *Row(out.logprobs, row) = softmax.LogProb(id);
  });
  return out;
}

void CpuKernels::SampleNarrowly(const Tensor& logits, std::span<const NarrowDraw> draws,
                                const SampledTokens& sampled) const {
  at::parallel_for(0, std::ssize(draws), 1, [&](int64_t begin, int64_t end) {
    for (const NarrowDraw& draw : draws.subspan(begin, end - begin)) {
      const RowSoftmax softmax(Row(logits, draw.row), logits.size(1), draw.temperature);
      const int64_t id = softmax.Draw(draw);
      sampled.ids.data_ptr<int64_t>()[draw.row] = id;
      *Row(sampled.logprobs, draw.row) = softmax.LogProb(id);
    }
  });
}

}  // namespace hone
