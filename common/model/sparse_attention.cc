#include "common/model/sparse_attention.h"

#include <limits>

namespace hone {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

// Rows that are worked on at once, given the values that each needs.
int64_t BandFor(int64_t values, const Tensor& on) {
  return std::max<int64_t>((on.is_cpu() ? 1 << 21 : 1 << 26) / values, 1);
}

void AddSlots(const PagedTokens& tokens, std::vector<int64_t>& places) {
  for (int32_t i = 0; i < tokens.length; ++i) places.push_back(tokens.Slot(i));
}

}  // namespace

SparseAttention::SparseAttention(const Pass& pass, int64_t top_k) {
  const at::Device device = pass.tokens.device();
  std::vector<int64_t> seen;  // by each row
  const auto add = [&](int64_t rows, const std::vector<int64_t>& places) {
    runs_.push_back({std::ssize(seen), rows, ToDevice(places, device)});
    for (int64_t later = rows; later-- > 0;) seen.push_back(std::ssize(places) - later);
  };
  const auto add_paged = [&](int64_t rows, const PagedTokens& prompt, const PagedTokens& own) {
    std::vector<int64_t> places;
    AddSlots(prompt, places);
    AddSlots(own, places);
    add(rows, places);
  };
  std::vector<int64_t> path;
  std::vector<size_t> lengths = {0};  // of the path, down to each depth
  for (const PackedSegment& segment : pass.segments) {
    lengths.resize(segment.depth + 1);
    path.resize(lengths.back());
    for (int64_t row = segment.begin; row < segment.end; ++row) path.push_back(row);
    lengths.push_back(path.size());
    add(segment.end - segment.begin, path);
  }
  for (const PagedExtension& extension : pass.extensions)
    add_paged(extension.rows, extension.prompt, extension.own);
  for (const PagedGroup& group : pass.groups) {
    for (const PagedTokens& own : group.sequences) add_paged(1, group.prompt, own);
  }
  width_ = std::min(top_k, std::ranges::max(seen));
  unused_ = at::arange(width_, pass.tokens.options()) >= ToDevice(seen, device).unsqueeze(1);
}

Tensor SparseAttention::Choose(const IndexQueries& index, const Tensor& keys) const {
  Tensor chosen = at::empty(unused_.sizes(), keys.options().dtype(at::kInt));
  for (const auto& [first_row, rows, places] : runs_) {
    const Tensor own = chosen.narrow(0, first_row, rows);
    const int64_t count = places.size(0);
    // What is unused must still be a place that has been written.
    if (count <= width_) {
      own.copy_(places.take(at::arange(width_, places.options()).clamp_max_(count - 1)));
      continue;
    }
    const Tensor own_keys = keys.index_select(0, places).to(at::kFloat).t();
    const Tensor order = at::arange(count, places.options());
    const int64_t band = BandFor(count * index.queries.size(1), keys);
    for (int64_t row = 0; row < rows; row += band) {
      const auto cut = [&](const Tensor& x, int64_t first) {
        return x.narrow(0, first + row, std::min(band, rows - row));
      };
      const Tensor by_head = cut(index.queries, first_row).to(at::kFloat).matmul(own_keys).relu_();
      const Tensor scores = cut(index.weights, first_row).unsqueeze(1).matmul(by_head).squeeze(1);
      scores.masked_fill_(order > cut(order, count - rows).unsqueeze(1), kLowest);
      cut(own, 0).copy_(places.take(
          scores.argsort(/*stable=*/true, 1, /*descending=*/true).narrow(1, 0, width_)));
    }
  }
  return chosen;
}

template <typename Visit>
void SparseAttention::ForEachBand(const Inputs& in, const Visit& visit) const {
  const int64_t band = BandFor(width_ * (in.latents.size(1) + in.queries.size(1)), in.latents);
  for (int64_t row = 0; row < in.queries.size(0); row += band) {
    const auto cut = [&](const Tensor& x) { return x.slice(0, row, row + band); };
    Gathered own = {cut(in.chosen).flatten()};
    own.latents = in.latents.index_select(0, own.places).unflatten(0, {-1, width_});
    own.probabilities = cut(in.queries)
                            .bmm(own.latents.mT())
                            .masked_fill_(cut(unused_).unsqueeze(1), kLowest)
                            .softmax(-1, at::kFloat);
    visit(cut, own);
  }
}

Tensor SparseAttention::Forward(const Inputs& in) const {
  Tensor out = in.queries.new_empty({in.queries.size(0), in.queries.size(1), in.value_width});
  ForEachBand(in, [&](const auto& cut, const Gathered& own) {
    cut(out).copy_(
        own.probabilities.to(out.scalar_type()).bmm(own.latents.narrow(2, 0, in.value_width)));
  });
  return out;
}

std::array<Tensor, 2> SparseAttention::Backward(const Tensor& grad, const Inputs& in) const {
  const at::ScalarType type = in.queries.scalar_type();
  const Tensor grad_queries = at::empty_like(in.queries);
  const Tensor grad_latents = at::zeros_like(in.latents, at::kFloat);
  ForEachBand(in, [&](const auto& cut, const Gathered& own) {
    const Tensor by_key =
        cut(grad).bmm(own.latents.narrow(2, 0, in.value_width).mT()) * own.probabilities;
    const Tensor grad_scores =
        at::addcmul(by_key, own.probabilities, by_key.sum(-1, /*keepdim=*/true), -1).to(type);
    cut(grad_queries).copy_(grad_scores.bmm(own.latents));
    const Tensor grad_own = grad_scores.mT().bmm(cut(in.queries));
    grad_own.narrow(2, 0, in.value_width).add_(own.probabilities.to(type).mT().bmm(cut(grad)));
    grad_latents.index_add_(0, own.places, grad_own.flatten(0, 1).to(at::kFloat));
  });
  return {grad_queries, grad_latents.to(type)};
}

}  // namespace hone
