#include "common/spec/unknown_key.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "hone/v1/spec.pb.h"

namespace hone {
namespace {

using google::protobuf::Descriptor;

size_t EditDistance(std::string_view from, std::string_view to) {
  if (from != to && std::ranges::is_permutation(from, to)) return 1;  // swapped letters
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

// The first key of that name anywhere under `section`, or "".
std::string FindAnywhere(const Descriptor& section, const std::string& prefix,
                         std::string_view key) {
  if (section.FindFieldByName(key) != nullptr) return absl::StrCat(prefix, key);
  for (int i = 0; i < section.field_count(); ++i) {
    const auto& field = *section.field(i);
    if (field.message_type() == nullptr || field.is_map()) continue;
    const std::string inner = absl::StrCat(prefix, field.name(), field.is_repeated() ? "[]." : ".");
    std::string found = FindAnywhere(*field.message_type(), inner, key);
    if (!found.empty()) return found;
  }
  return "";
}

}  // namespace

std::string UnknownKeyMessage(const Descriptor& section, const std::string& prefix,
                              std::string_view key) {
  const std::string opening = absl::StrCat("unknown key ", Quoted(absl::StrCat(prefix, key)), "; ");
  if (key.find('.') != std::string_view::npos) {
    return opening + "in a file, nest the keys instead of joining them with dots";
  }
  const std::string typed = absl::AsciiStrToLower(key.substr(0, 100));
  std::vector<std::string_view> names;
  for (int i = 0; i < section.field_count(); ++i) names.push_back(section.field(i)->name());
  const std::string_view nearest = std::ranges::min(
      names, {}, [&typed](std::string_view name) { return EditDistance(typed, name); });
  const size_t distance = EditDistance(typed, nearest);
  const bool close = distance <= std::max<size_t>(2, typed.size() / 3) && distance < typed.size();

  const std::string elsewhere = FindAnywhere(*v1::RunSpec::descriptor(), "", typed);
  if (!elsewhere.empty() && distance > 1) {
    return absl::StrCat(opening, "did you mean '", elsewhere, "'?");
  }
  if (close) return absl::StrCat(opening, "did you mean '", prefix, nearest, "'?");
  return absl::StrCat(opening, "the keys here are ", absl::StrJoin(names, ", "),
                      " (see docs/settings.md)");
}

}  // namespace hone
