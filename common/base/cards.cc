#include "common/base/cards.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr Card kCards[] = {
    {"RTX 4090", 24, 165e12, 1008e9},     {"RTX 3090", 24, 71e12, 936e9},
    {"RTX 5090", 32, 209e12, 1792e9},     {"A100 40GB", 40, 312e12, 1555e9},
    {"L40S", 45, 362e12, 864e9},          {"RTX 6000 Ada", 48, 364e12, 960e9},
    {"H100", 80, 989e12, 3350e9},         {"A100", 80, 312e12, 2039e9},
    {"H100 PCIe", 80, 756e12, 2000e9},    {"H100 NVL", 94, 835e12, 3900e9},
    {"RTX Pro 6000", 96, 504e12, 1792e9}, {"H200", 140, 989e12, 4800e9},
    {"H200 NVL", 140, 835e12, 4800e9},    {"B200", 179, 2250e12, 7700e9}};

std::vector<std::string> Words(std::string_view name) {
  return absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar(" -_"), absl::SkipEmpty());
}

std::string Bare(std::string_view name) {
  return absl::StrReplaceAll(
      absl::StrJoin(Words(name), ""),
      {{"nvidia", ""}, {"geforce", ""}, {"rtx", ""}, {"80gb", ""}, {"sxm", ""}});
}

}  // namespace

std::span<const Card> KnownCards() { return kCards; }

absl::StatusOr<Card> FindCard(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Card& card : kCards) {
    if (Bare(card.name) == Bare(name)) return card;
    names.push_back(card.name);
  }
  // As nvidia-smi prints it.
  const Card* installed = CardOfDevice(name);
  if (installed != nullptr && absl::StartsWithIgnoreCase(name, "nvidia ")) return *installed;
  return BadInput("unknown card ", Quoted(name), "; choose from ", absl::StrJoin(names, ", "));
}

const Card* CardOfDevice(std::string_view device) {
  const std::vector<std::string> words = Words(device);
  const auto has = [&](const std::string& word) { return std::ranges::count(words, word) > 0; };
  const Card* best = nullptr;
  for (const Card& card : kCards) {
    const bool closer = best == nullptr || card.name.size() > best->name.size();
    if (closer && std::ranges::all_of(Words(card.name), has)) best = &card;
  }
  return best;
}

}  // namespace hone
