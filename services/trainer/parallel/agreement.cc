#include "services/trainer/parallel/agreement.h"

#include <algorithm>
#include <cstring>

namespace hone {
namespace {

template <typename T>
void Reduce(Communicator& group, std::span<T> values, Reduction reduction) {
  if (group.size() == 1 || values.empty()) return;
  const at::Tensor on_host =
      at::from_blob(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
  // A copy on a CPU too, since an operation that fails may outlive the caller's memory.
  const at::Tensor sent = on_host.to(group.device(), /*non_blocking=*/false, /*copy=*/true);
  group.AllReduce(sent, reduction).Await();
  on_host.copy_(sent);
}

}  // namespace

int64_t MaxOver(Communicator& group, int64_t own) {
  Reduce(group, std::span(&own, 1), Reduction::kMax);
  return own;
}

void SumOver(Communicator& group, std::span<double> values) {
  Reduce(group, values, Reduction::kSum);
}

std::vector<std::string> GatherTexts(Communicator& group, const std::string& own) {
  std::vector<int64_t> sizes(group.size());
  sizes[group.rank()] = std::ssize(own);
  Reduce(group, std::span(sizes), Reduction::kSum);
  const int64_t room = std::ranges::max(sizes) + 1;
  const at::Tensor part = at::zeros({room}, at::kByte);
  const at::Tensor all = at::empty({group.size() * room}, at::kByte);
  std::ranges::copy(own, static_cast<char*>(part.data_ptr()));
  group.AllGather(all, part).Await();
  std::vector<std::string> texts;
  for (int member = 0; member < group.size(); ++member) {
    texts.emplace_back(static_cast<const char*>(all.data_ptr()) + member * room, sizes[member]);
  }
  return texts;
}

NamedSums SumByName(Communicator& group, const NamedSums& own) {
  struct Header {
    double value;
    size_t name_size;
  };
  std::string encoded;
  for (const auto& [name, value] : own) {
    const Header header = {value, name.size()};
    encoded.append(reinterpret_cast<const char*>(&header), sizeof(header)).append(name);
  }
  NamedSums sums;
  for (const std::string& text : GatherTexts(group, encoded)) {
    Header header = {};
    for (size_t at = 0; at < text.size(); at += sizeof(header) + header.name_size) {
      std::memcpy(&header, &text[at], sizeof(header));
      sums[text.substr(at + sizeof(header), header.name_size)] += header.value;
    }
  }
  return sums;
}

}  // namespace hone
