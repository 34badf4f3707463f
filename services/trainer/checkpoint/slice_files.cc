#include "services/trainer/checkpoint/slice_files.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/hub/tensor_pieces.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

// The first comes first, since it has what all ranks need.
std::vector<std::string> NearestFirst(const std::vector<std::string>& files, double place) {
  std::vector<size_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return i == 0 ? -1 : std::abs((static_cast<double>(i) + 0.5) / files.size() - place);
  });
  std::vector<std::string> sorted;
  for (const size_t i : order) sorted.push_back(files[i]);
  return sorted;
}

absl::StatusOr<TensorIndex> ReadHeader(CheckpointReader& checkpoint, const std::string& file) {
  HONE_ASSIGN_OR_RETURN(const int64_t size, checkpoint.Size(file));
  uint64_t length = 0;
  HONE_RETURN_IF_ERROR(
      checkpoint.Read(file, 0, {reinterpret_cast<char*>(&length), sizeof(length)}));
  std::string text(std::min<uint64_t>(length, size), '\0');
  HONE_RETURN_IF_ERROR(checkpoint.Read(file, sizeof(length), text));
  absl::StatusOr<TensorIndex> index = ParseSafetensorsHeader(text, checkpoint.path() / file, size);
  HONE_RETURN_IF_ERROR(WithContext(index.status(), (checkpoint.path() / file).string()));
  return index;
}

// Gives the number of values that the two have in common.
absl::StatusOr<int64_t> ReadOverlap(CheckpointReader& checkpoint, const std::string& file,
                                    const TensorPiece& piece, const TensorSlice& slice,
                                    Landing landing) {
  if (piece.shape != slice.shape) {
    return BadInput(piece.stored.file.string(), ": ", piece.name, " has shape [",
                    absl::StrJoin(piece.shape, ", "), "], but the run calls for [",
                    absl::StrJoin(slice.shape, ", "), "]");
  }
  const int64_t begin = std::max(piece.begin, slice.begin);
  const int64_t count = std::min(piece.end, slice.end()) - begin;
  if (count <= 0) return 0;
  HONE_ASSIGN_OR_RETURN(const at::ScalarType type, StoredType(piece.name, piece.stored));
  const Tensor stored = at::empty({count}, type);
  HONE_RETURN_IF_ERROR(
      checkpoint.Read(file, piece.stored.offset + (begin - piece.begin) * stored.element_size(),
                      {static_cast<char*>(stored.data_ptr()), stored.nbytes()}));
  const Tensor target = slice.values.narrow(0, begin - slice.begin, count);
  landing == Landing::kAdd ? target.add_(stored.to(target.device())) : target.copy_(stored);
  return count;
}

}  // namespace

NamedTensors StoredPieces(const NamedSlices& slices, bool first_rank) {
  NamedTensors pieces;
  for (const auto& [name, slice] : slices) {
    if (slice.values.numel() == 0 || (slice.everywhere && !first_rank)) continue;
    if (slice.whole()) {
      pieces[name] = slice.values.view(slice.shape);
    } else {
      pieces[PieceName(name, slice.shape, slice.begin)] = slice.values;
    }
  }
  return pieces;
}

absl::Status ReadSlices(CheckpointReader& checkpoint, std::string_view prefix,
                        const NamedSlices& slices, double place, Landing landing) {
  std::map<std::string, int64_t> lacking;
  for (const auto& [name, slice] : slices) {
    if (slice.values.numel() > 0) lacking[name] = slice.values.numel();
  }
  for (const std::string& file : NearestFirst(checkpoint.TensorFiles(prefix), place)) {
    if (lacking.empty()) break;
    HONE_ASSIGN_OR_RETURN(const TensorIndex index, ReadHeader(checkpoint, file));
    for (const TensorPiece& piece : PiecesOf(index)) {
      const auto wanted = lacking.find(piece.name);
      if (wanted == lacking.end()) continue;
      HONE_ASSIGN_OR_RETURN(const int64_t count,
                            ReadOverlap(checkpoint, file, piece, slices.at(piece.name), landing));
      if ((wanted->second -= count) == 0) lacking.erase(wanted);
    }
  }
  if (lacking.empty()) return absl::OkStatus();
  return BadInput(checkpoint.path().string(), " has no tensor ", lacking.begin()->first,
                  ", which the run calls for");
}

}  // namespace hone
