#include "common/hub/tensor_pieces.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/hub/peft_folder.h"
#include "re2/re2.h"

namespace hone {
namespace {

TensorPiece PieceOf(const std::string& key, const TensorEntry& entry) {
  static const LazyRE2 kPiece = {R"((.+)@(\d{1,15})/(\d{1,15}(?:x\d{1,15})*))"};
  TensorPiece piece = {.stored = entry};
  if (std::string sizes; RE2::FullMatch(key, *kPiece, &piece.name, &piece.begin, &sizes)) {
    for (const std::string_view size : absl::StrSplit(sizes, 'x'))
      std::ignore = absl::SimpleAtoi(size, &piece.shape.emplace_back());
  } else {
    piece.name = key;
    piece.shape = entry.shape;
  }
  piece.end = piece.begin +
              std::reduce(entry.shape.begin(), entry.shape.end(), int64_t{1}, std::multiplies());
  return piece;
}

}  // namespace

std::string RankFile(std::string_view stem, int rank, int ranks) {
  return absl::StrCat(stem, ranks == 1 ? "" : absl::StrCat(kRankInfix, rank), ".safetensors");
}

std::string PieceName(const std::string& name, std::span<const int64_t> shape, int64_t begin) {
  return absl::StrCat(name, "@", begin, "/", absl::StrJoin(shape, "x"));
}

std::vector<TensorPiece> PiecesOf(const TensorIndex& index) {
  std::vector<TensorPiece> pieces;
  for (const auto& [key, entry] : index) pieces.push_back(PieceOf(key, entry));
  std::ranges::sort(pieces, {}, [](const TensorPiece& piece) {
    return std::tie(piece.stored.file, piece.stored.offset);
  });
  return pieces;
}

TensorShapes TrainedShapes(const std::filesystem::path& folder) {
  TensorShapes shapes;
  for (const TensorPiece& piece : PiecesOf(ReadTrainedIndex(folder).value_or(TensorIndex())))
    shapes[piece.name] = piece.shape;
  return shapes;
}

}  // namespace hone
