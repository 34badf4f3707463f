#include "common/weights/stored_tensors.h"

#include "common/base/status.h"
#include "common/hub/stored_names.h"
#include "common/weights/safetensors.h"

namespace hone {

StoredTensors::StoredTensors(TensorIndex index, std::vector<int64_t> fp8_block,
                             std::filesystem::path origin)
    : index_(std::move(index)),
      plain_(SafetensorsSource(index_, origin)),
      fp8_block_(std::move(fp8_block)),
      origin_(std::move(origin)) {}

bool StoredTensors::IsStoredApart(const std::string& name) const {
  return HoldsExperts(name) && index_.contains(ExpertMatrices(name, 0)[0]);
}

std::set<std::string> StoredTensors::NamesFor(const TensorShapes& tensors) const {
  std::set<std::string> names;
  const auto add = [&](const std::string& name) {
    names.insert(name);
    if (!fp8_block_.empty()) names.insert(ScalesName(name));
  };
  for (const auto& [name, shape] : tensors) {
    add(name);
    for (int64_t expert = 0; IsStoredApart(name) && expert < shape[0]; ++expert) {
      std::ranges::for_each(ExpertMatrices(name, expert), add);
    }
  }
  return names;
}

absl::StatusOr<Tensor> StoredTensors::ReadOne(const std::string& name,
                                              at::IntArrayRef shape) const {
  const auto found = index_.find(name);
  if (fp8_block_.empty() || shape.size() < 2 || found == index_.end() ||
      found->second.dtype != "F8_E4M3") {
    return plain_(name, shape);
  }
  TensorEntry bytes = found->second;
  bytes.dtype = "U8";
  HONE_ASSIGN_OR_RETURN(const Tensor codes,
                        SafetensorsSource({{name, bytes}}, origin_)(name, shape));
  std::vector<int64_t> blocks = shape.vec();
  blocks.end()[-2] = CeilDiv(codes.size(-2), fp8_block_[0]);
  blocks.back() = CeilDiv(codes.size(-1), fp8_block_[1]);
  HONE_ASSIGN_OR_RETURN(const Tensor scales, plain_(ScalesName(name), blocks));
  const auto block_of = [&](int64_t dim) {
    return at::arange(codes.size(dim)).div_(fp8_block_[dim + 2], "floor");
  };
  const Tensor by_column = scales.to(at::kFloat).index_select(-1, block_of(-1));
  return codes.view(at::kFloat8_e4m3fn)
      .to(at::kFloat)
      .mul_(by_column.index_select(-2, block_of(-2)));
}

absl::StatusOr<Tensor> StoredTensors::ReadExperts(const std::string& name, at::IntArrayRef shape,
                                                  int64_t first, int64_t end) const {
  Tensor all;
  for (int64_t expert = first; expert < end; ++expert) {
    const std::vector<std::string> matrices = ExpertMatrices(name, expert);
    const int64_t rows = shape[1] / std::ssize(matrices);
    for (int64_t i = 0; i < std::ssize(matrices); ++i) {
      HONE_ASSIGN_OR_RETURN(const Tensor matrix, ReadOne(matrices[i], {rows, shape[2]}));
      if (!all.defined()) all = matrix.new_empty({end - first, shape[1], shape[2]});
      all[expert - first].narrow(0, i * rows, rows).copy_(matrix);
    }
  }
  return all;
}

absl::StatusOr<Tensor> StoredTensors::Read(const std::string& name, at::IntArrayRef shape) const {
  return IsStoredApart(name) ? ReadExperts(name, shape, 0, shape[0]) : ReadOne(name, shape);
}

absl::StatusOr<Tensor> StoredTensors::ReadRange(const std::string& name, at::IntArrayRef shape,
                                                int64_t begin, int64_t count) const {
  if (IsStoredApart(name)) {
    const int64_t each = shape[1] * shape[2];
    HONE_ASSIGN_OR_RETURN(const Tensor experts,
                          ReadExperts(name, shape, begin / each, CeilDiv(begin + count, each)));
    return experts.flatten().narrow(0, begin % each, count);
  }
  const auto found = index_.find(name);
  if (found == index_.end() || shape != at::IntArrayRef(found->second.shape) ||
      found->second.dtype == "F8_E4M3") {
    HONE_ASSIGN_OR_RETURN(const Tensor whole, ReadOne(name, shape));
    return whole.flatten().narrow(0, begin, count);
  }
  const TensorEntry& all = found->second;
  const int64_t each = all.bytes / c10::multiply_integers(shape);
  const TensorEntry part = {all.file, all.dtype, {count}, all.offset + begin * each, count * each};
  return SafetensorsSource({{name, part}}, all.file)(name, part.shape);
}

}  // namespace hone
