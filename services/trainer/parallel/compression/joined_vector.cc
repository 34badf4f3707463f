#include "services/trainer/parallel/compression/joined_vector.h"

namespace hone {
namespace {

constexpr int64_t kPieceValues = 1 << 22;

}  // namespace

JoinedVector::JoinedVector(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    for (int64_t begin = 0; begin < tensor.numel(); begin += kPieceValues) {
      pieces_.push_back(tensor.view({-1}).slice(0, begin, begin + kPieceValues));
      starts_.push_back(starts_.back() + pieces_.back().numel());
    }
  }
}

template <typename Visit>
void JoinedVector::ForEachPiece(const Tensor& indexes, const Tensor& values,
                                const Visit& visit) const {
  const Tensor cuts = at::searchsorted(indexes, ToDevice(starts_, device())).cpu();
  const int64_t* cut = cuts.data_ptr<int64_t>();
  for (size_t i = 0; i < pieces_.size(); ++i) {
    if (cut[i] == cut[i + 1]) continue;
    visit(pieces_[i], indexes.slice(0, cut[i], cut[i + 1]) - starts_[i],
          values.slice(0, cut[i], cut[i + 1]));
  }
}

Tensor JoinedVector::Largest() const {
  std::vector<Tensor> extremes;
  for (const Tensor& piece : pieces_) {
    const auto [least, most] = at::aminmax(piece);
    extremes.insert(extremes.end(), {least, most});
  }
  return at::stack(extremes).abs().view({-1, 2}).amax(1);
}

Tensor JoinedVector::Read(const Tensor& indexes) const {
  Tensor values = pieces_.front().new_empty(indexes.sizes());
  ForEachPiece(indexes, values, [](const Tensor& piece, const Tensor& within, Tensor part) {
    at::index_select_out(part, piece, 0, within);
  });
  return values;
}

Tensor JoinedVector::Take(const Tensor& indexes) const {
  Tensor values = pieces_.front().new_empty(indexes.sizes());
  ForEachPiece(indexes, values, [](const Tensor& piece, const Tensor& within, Tensor part) {
    at::index_select_out(part, piece, 0, within);
    piece.index_fill_(0, within, 0);
  });
  return values;
}

void JoinedVector::Add(const Tensor& indexes, const Tensor& values) const {
  ForEachPiece(indexes, values, [](const Tensor& piece, const Tensor& within, const Tensor& part) {
    piece.index_add_(0, within, part);
  });
}

void JoinedVector::Add(const JoinedVector& other) const {
  for (size_t i = 0; i < pieces_.size(); ++i) pieces_[i].add_(other.pieces_[i]);
}

void JoinedVector::Fill(float value) const {
  for (const Tensor& piece : pieces_) piece.fill_(value);
}

}  // namespace hone
