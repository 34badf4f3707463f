#include "common/weights/nf4_checkpoint.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_join.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"
#include "common/weights/safetensors.h"

namespace hone {
namespace {

constexpr std::string_view kState = ".quant_state.bitsandbytes__";
constexpr int64_t kMaxStateBytes = 4096;

absl::StatusOr<int64_t> BlockSize(const Json& state, std::string_view key) {
  ConfigFields fields(state);
  const int64_t size = fields.Size(key);
  HONE_RETURN_IF_ERROR(fields.status());
  if (size < 32 || size > 4096 || !std::has_single_bit(static_cast<uint64_t>(size))) {
    return BadInput(key, " must be a power of two from 32 to 4096, not ", size);
  }
  return size;
}

absl::StatusOr<Nf4Weight> ParseState(const Json& state) {
  if (const Json& type = Member(state, "quant_type"); type != "nf4") {
    return BadInput("quant_type is ", Printable(DumpJson(type)), ", and hone reads only nf4");
  }
  const Json& shape = Member(state, "shape");
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size >= 1 && size <= 1 << 24;
  };
  if (!shape.is_array() || shape.size() != 2 || !std::ranges::all_of(shape, is_size)) {
    return BadInput("shape must be a matrix's two sizes, not ", Quoted(DumpJson(shape)));
  }
  Nf4Weight matrix = {.rows = shape[0], .columns = shape[1]};
  HONE_ASSIGN_OR_RETURN(matrix.block, BlockSize(state, "blocksize"));
  if (!state.contains("nested_blocksize")) return matrix;

  HONE_ASSIGN_OR_RETURN(const int64_t block, BlockSize(state, "nested_blocksize"));
  const Json& offset = Member(state, "nested_offset");
  if (!offset.is_number() || !std::isfinite(offset.get<float>())) {
    return BadInput("nested_offset must be a number, not ", Quoted(DumpJson(offset)));
  }
  matrix.nested = {.block = block, .offset = offset};
  return matrix;
}

absl::StatusOr<Nf4Weight> ReadState(const std::string& name, const TensorEntry& entry) {
  if (entry.dtype != "U8" || entry.bytes > kMaxStateBytes) {
    return BadInput("it must be a U8 tensor of at most ", kMaxStateBytes, " bytes");
  }
  HONE_ASSIGN_OR_RETURN(const Tensor text,
                        SafetensorsSource({{name, entry}}, entry.file)(name, entry.shape));
  HONE_ASSIGN_OR_RETURN(const Json state,
                        ParseJson({static_cast<const char*>(text.data_ptr()), text.nbytes()}));
  return ParseState(state);
}

// One of the flat tensors that a matrix is stored as.
struct Piece {
  std::string_view suffix;
  int64_t size;
  bool bytes;  // or else floating point
  Tensor* target;
};

std::vector<Piece> Pieces(Nf4Weight& matrix) {
  const auto count = [](int64_t total, int64_t each) { return RoundUp(total, each) / each; };
  const int64_t weights = matrix.rows * matrix.columns;
  const int64_t blocks = count(weights, matrix.block);
  std::vector<Piece> pieces = {{"", count(weights, 2), true, &matrix.codes},
                               {".absmax", blocks, matrix.nested.has_value(), &matrix.scales}};
  if (auto& nested = matrix.nested) {
    pieces.push_back({".nested_absmax", count(blocks, nested->block), false, &nested->scales});
    pieces.push_back({".nested_quant_map", 256, false, &nested->levels});
  }
  return pieces;
}

absl::Status MovePiece(const std::string& matrix, const Piece& piece, TensorIndex& from,
                       TensorIndex& to) {
  const std::string name = absl::StrCat(matrix, piece.suffix);
  auto node = from.extract(name);
  if (node.empty()) return BadInput("it calls for a tensor ", Quoted(name), ", which is missing");
  TensorEntry& entry = node.mapped();
  // bnb_4bit_quant_storage stores the same bytes under another type.
  if (piece.suffix.empty()) entry = {entry.file, "U8", {entry.bytes}, entry.offset, entry.bytes};
  const bool floating = entry.dtype == "F32" || entry.dtype == "BF16" || entry.dtype == "F16";
  if ((piece.bytes ? entry.dtype != "U8" : !floating) || entry.shape != std::vector{piece.size}) {
    return BadInput("it calls for ", Quoted(name), " as ", piece.bytes ? "U8" : "F32", " [",
                    piece.size, "], and that is ", entry.dtype, " [",
                    absl::StrJoin(entry.shape, ", "), "]");
  }
  to.insert(std::move(node));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Nf4Checkpoint> Nf4Checkpoint::Extract(TensorIndex& index,
                                                     const std::filesystem::path& folder) {
  TensorIndex states = index;
  std::erase_if(states,
                [](auto& tensor) { return tensor.first.find(kState) == std::string::npos; });
  Nf4Checkpoint checkpoint;
  TensorIndex pieces;
  for (const auto& [state, entry] : states) {
    const std::string context = absl::StrCat(entry.file.string(), ": ", Printable(state));
    const std::string name = state.substr(0, state.find(kState));
    absl::StatusOr<Nf4Weight> matrix = ReadState(state, entry);
    HONE_RETURN_IF_ERROR(WithContext(matrix.status(), context));
    for (const Piece& piece : Pieces(*matrix)) {
      HONE_RETURN_IF_ERROR(WithContext(MovePiece(name, piece, index, pieces), context));
    }
    index.erase(state);
    // bitsandbytes too takes the 16 levels from quant_type.
    index.erase(name + ".quant_map");
    checkpoint.matrices_[name] = *std::move(matrix);
  }
  checkpoint.folder_ = folder;
  checkpoint.source_ = SafetensorsSource(std::move(pieces), folder);
  return checkpoint;
}

absl::StatusOr<Nf4Weight> Nf4Checkpoint::Read(const std::string& name, at::IntArrayRef shape,
                                              at::Device device) const {
  Nf4Weight matrix = matrices_.at(name);
  if (shape != at::IntArrayRef({matrix.rows, matrix.columns})) {
    return BadInput(folder_.string(), ": ", name, " has shape [", matrix.rows, ", ", matrix.columns,
                    "], but its config calls for [", absl::StrJoin(shape, ", "), "]");
  }
  for (const Piece& piece : Pieces(matrix)) {
    HONE_ASSIGN_OR_RETURN(const Tensor stored,
                          source_(absl::StrCat(name, piece.suffix), {piece.size}));
    if (!piece.bytes && !stored.isfinite().all().item<bool>()) {
      return BadInput(folder_.string(), ": ", name, piece.suffix, " holds NaN or infinity");
    }
    *piece.target = stored.to(device, piece.bytes ? at::kByte : at::kFloat);
  }
  return matrix;
}

}  // namespace hone
