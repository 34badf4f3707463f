#include "common/weights/safetensors.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr std::pair<std::string_view, at::ScalarType> kTypes[] = {
    {"F32", at::kFloat},  {"BF16", at::kBFloat16}, {"F16", at::kHalf},
    {"F64", at::kDouble}, {"U8", at::kByte},       {"I64", at::kLong}};

absl::StatusOr<Tensor> ReadTensor(const std::string& name, const TensorEntry& entry,
                                  at::IntArrayRef shape) {
  if (at::IntArrayRef(entry.shape) != shape) {
    return BadInput(entry.file.string(), ": ", name, " has shape [",
                    absl::StrJoin(entry.shape, ", "), "], but its config calls for [",
                    absl::StrJoin(shape, ", "), "]");
  }
  const auto* type = std::ranges::find(kTypes, entry.dtype, [](auto& pair) { return pair.first; });
  if (type == std::end(kTypes)) {
    return BadInput(entry.file.string(), ": ", name, " has type ", entry.dtype,
                    ". Use a checkpoint in F32, BF16 or F16.");
  }
  Tensor tensor = at::empty(shape, type->second);
  std::ifstream file(entry.file, std::ios::binary);
  if (!file.seekg(entry.offset).read(static_cast<char*>(tensor.data_ptr()), entry.bytes)) {
    return absl::DataLossError(absl::StrCat(entry.file.string(), ": cannot read ", name));
  }
  return tensor;
}

}  // namespace

TensorSource SafetensorsSource(TensorIndex index, const std::filesystem::path& origin) {
  return [index = std::move(index), origin](const std::string& name,
                                            at::IntArrayRef shape) -> absl::StatusOr<Tensor> {
    const auto entry = index.find(name);
    if (entry == index.end()) {
      return BadInput(origin.string(), " has no tensor ", name, ", which its config calls for");
    }
    return ReadTensor(name, entry->second, shape);
  };
}

absl::Status WriteSafetensors(const NamedTensors& tensors, const std::filesystem::path& file) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  std::vector<Tensor> on_host;
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto* type =
        std::ranges::find(kTypes, tensor.scalar_type(), [](auto& pair) { return pair.second; });
    TORCH_CHECK(type != std::end(kTypes), name, " has a type that cannot be saved");
    header[name] = {{"dtype", type->first},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
    on_host.push_back(tensor.cpu().contiguous());
    pieces.emplace_back(static_cast<const char*>(on_host.back().data_ptr()), tensor.nbytes());
  }
  // Readers that map the file want the data aligned.
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  static_assert(std::endian::native == std::endian::little);
  pieces[0] = {reinterpret_cast<const char*>(&length), sizeof(length)};
  pieces[1] = text;
  return WriteFileAtomically(file, pieces);
}

}  // namespace hone
