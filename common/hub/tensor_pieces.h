// Tensors that lie in pieces in the safetensors files of several ranks.
//
// A piece is a stretch of the flattened tensor, and is stored as NAME@BEGIN/SHAPE, as in
// `lm_head.weight@4096/320x64`. A whole tensor has its own name and shape.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/hub/model_layout.h"
#include "common/hub/safetensors_header.h"

namespace hone {

inline constexpr std::string_view kRankInfix = ".rank_";
// Of the files of a checkpoint's weights that were not gathered.
inline constexpr std::string_view kBareStem = "masters";

// STEM.safetensors for a lone rank, and else STEM.rank_K.safetensors.
std::string RankFile(std::string_view stem, int rank, int ranks);

std::string PieceName(const std::string& name, std::span<const int64_t> shape, int64_t begin);

struct TensorPiece {
  std::string name;
  std::vector<int64_t> shape;  // of the whole
  int64_t begin = 0;
  int64_t end = 0;
  TensorEntry stored;
};

// In the order in which they lie in the files.
std::vector<TensorPiece> PiecesOf(const TensorIndex& index);

// The names and whole shapes of what ReadTrainedIndex finds. Empty if that fails.
TensorShapes TrainedShapes(const std::filesystem::path& folder);

}  // namespace hone
