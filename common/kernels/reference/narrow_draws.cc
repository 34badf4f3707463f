// Top-k and top-p by sorting. It never waits for the device.
#include "common/kernels/reference/reference_kernels.h"

namespace hone {
namespace {

// Sorting takes about 50 bytes for each logit.
constexpr size_t kRowsAtOnce = 16;

void DrawSorted(const Tensor& logits, std::span<const NarrowDraw> draws,
                const SampledTokens& sampled) {
  const auto column = [&]<typename T>(T NarrowDraw::* field) {
    std::vector<T> values;
    for (const NarrowDraw& draw : draws) values.push_back(draw.*field);
    return ToDevice(values, logits.device()).unsqueeze(1);
  };
  const Tensor rows = column(&NarrowDraw::row).squeeze(1);
  const auto [sorted, ids] =
      logits.index_select(0, rows).sort(/*stable=*/true, /*dim=*/1, /*descending=*/true);
  const Tensor logprobs = (sorted / column(&NarrowDraw::temperature)).log_softmax(1);
  const Tensor cumulative = logprobs.exp().cumsum(1, at::kDouble);

  const int64_t vocab = logits.size(1);
  const Tensor top_k = column(&NarrowDraw::top_k).to(at::kLong);
  Tensor last = top_k.masked_fill(top_k == 0, vocab).clamp_max(vocab) - 1;
  const auto place = [&](float NarrowDraw::* share, bool right) {
    const Tensor point = cumulative.gather(1, last) * column(share);
    return at::minimum(at::searchsorted(cumulative, point, /*out_int32=*/false, right), last);
  };
  last = place(&NarrowDraw::top_p, /*right=*/false);
  const Tensor drawn = place(&NarrowDraw::uniform, /*right=*/true);
  sampled.ids.index_copy_(0, rows, ids.gather(1, drawn).squeeze(1));
  sampled.logprobs.index_copy_(0, rows, logprobs.gather(1, drawn).squeeze(1));
}

}  // namespace

void ReferenceKernels::SampleNarrowly(const Tensor& logits, std::span<const NarrowDraw> draws,
                                      const SampledTokens& sampled) const {
  for (size_t first = 0; first < draws.size(); first += kRowsAtOnce) {
    DrawSorted(logits, draws.subspan(first, std::min(kRowsAtOnce, draws.size() - first)), sampled);
  }
}

}  // namespace hone
