#include "common/weights/safetensors.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "common/base/atomic_file.h"
#include "common/base/progress.h"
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
  NoteProgress();
  return tensor;
}

struct Planned {
  std::string name;
  std::vector<int64_t> shape;
  at::ScalarType type;
};

absl::Status Write(std::vector<Planned> tensors, const TensorSource& source,
                   const std::filesystem::path& path) {
  // Readers that map the file want each tensor aligned, so wide types go first.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const Planned& x) { return c10::elementSize(x.type); });
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  size_t offset = 0;
  for (const auto& [name, shape, type] : tensors) {
    const auto* known = std::ranges::find(kTypes, type, [](auto& pair) { return pair.second; });
    TORCH_CHECK(known != std::end(kTypes), name, " has a type that cannot be saved");
    const size_t end = offset + c10::multiply_integers(shape) * c10::elementSize(type);
    header[name] = {{"dtype", known->first}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();
  static_assert(std::endian::native == std::endian::little);
  AtomicFile file(path);
  HONE_RETURN_IF_ERROR(file.Append({reinterpret_cast<const char*>(&length), sizeof(length)}));
  HONE_RETURN_IF_ERROR(file.Append(text));
  for (const auto& [name, shape, type] : tensors) {
    HONE_ASSIGN_OR_RETURN(Tensor tensor, source(name, shape));
    tensor = tensor.to(at::kCPU, type).contiguous();
    HONE_RETURN_IF_ERROR(
        file.Append({static_cast<const char*>(tensor.data_ptr()), tensor.nbytes()}));
    NoteProgress();
  }
  return file.Commit();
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

TensorSource SourceOf(NamedTensors tensors) {
  return [tensors = std::move(tensors)](const std::string& name, at::IntArrayRef /*shape*/) {
    return absl::StatusOr<Tensor>(tensors.at(name));
  };
}

absl::Status WriteSafetensors(const TensorShapes& shapes, const TensorSource& source,
                              at::ScalarType type, const std::filesystem::path& file) {
  std::vector<Planned> planned;
  for (const auto& [name, shape] : shapes) planned.push_back({name, shape, type});
  return Write(std::move(planned), source, file);
}

absl::Status WriteSafetensors(const NamedTensors& tensors, const std::filesystem::path& file) {
  std::vector<Planned> planned;
  for (const auto& [name, tensor] : tensors)
    planned.push_back({name, tensor.sizes().vec(), tensor.scalar_type()});
  return Write(std::move(planned), SourceOf(tensors), file);
}

}  // namespace hone
