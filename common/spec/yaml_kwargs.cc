// The part of YamlReader that reads values for which there is no schema.
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/kwargs.h"
#include "common/spec/yaml_reader.h"
#include "re2/re2.h"
#include "utf8_validity.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

constexpr size_t kMaxKwargsDepth = 16;
constexpr size_t kMaxKwargsKeys = 1000;

// As in YAML 1.2, `1e-5` is a number and `no` is text. An error's message reads on from the key.
absl::StatusOr<Json> TypedScalar(const YAML::Node& node) {
  static const LazyRE2 kWhole = {R"([-+]?\d+(?:_\d+)*)"};
  static const LazyRE2 kReal = {R"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"};
  static const LazyRE2 kNotFinite = {R"((?i)[-+]?\.(?:inf|nan))"};
  const std::string& text = node.Scalar();
  if (!utf8_range::IsStructurallyValid(text)) return BadInput("is not UTF-8 text");
  if (node.Tag() == "!" || node.Tag() == "tag:yaml.org,2002:str") return Json(text);  // quoted
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "false") return Json(word == "true");
  const std::string digits = absl::StrReplaceAll(text, {{"_", ""}});
  if (RE2::FullMatch(text, *kWhole)) {
    if (int64_t value = 0; absl::SimpleAtoi(digits, &value)) return Json(value);
  } else if (RE2::FullMatch(text, *kReal)) {
    if (double value = 0; absl::SimpleAtod(digits, &value) && std::isfinite(value)) {
      return Json(value);
    }
  } else if (!RE2::FullMatch(text, *kNotFinite)) {
    return Json(text);
  }
  return BadInput("is out of range: ", Quoted(text), "; put it in quotes to pass it as text");
}

}  // namespace

absl::StatusOr<Json> YamlReader::ReadJson(const YAML::Node& node, const std::string& key,
                                          size_t depth) {
  HONE_RETURN_IF_ERROR(Spend(kBytesPerNode + node.Scalar().size()));
  const auto refuse = [&](const auto&... parts) {
    return BadInput(Where(node.Mark()), ": ", key, " ", parts...);
  };
  if (depth > kMaxKwargsDepth) return refuse("nests over the limit of ", kMaxKwargsDepth);
  if (node.IsNull()) return Json();
  if (node.IsScalar()) {
    absl::StatusOr<Json> value = TypedScalar(node);
    if (!value.ok()) return refuse(value.status().message());
    return value;
  }
  if (node.IsSequence()) {
    Json items = Json::array();
    for (const auto& item : node) {
      HONE_ASSIGN_OR_RETURN(items.emplace_back(), ReadJson(item, key, depth + 1));
    }
    return items;
  }
  HONE_ASSIGN_OR_RETURN(const Entries entries, ListEntries(node, key, 0));
  if (entries.size() > kMaxKwargsKeys) return refuse("has over ", kMaxKwargsKeys, " keys");
  Json members = Json::object();
  for (const auto& [name, value] : entries) {
    if (!name.IsScalar() || !utf8_range::IsStructurallyValid(name.Scalar())) {
      return refuse("has a key that is not text");
    }
    const std::string inner = absl::StrCat(key, ".", Printable(name.Scalar().substr(0, 100)));
    HONE_ASSIGN_OR_RETURN(members[name.Scalar()], ReadJson(value, inner, depth + 1));
  }
  return members;
}

absl::Status YamlReader::ReadKwargs(const YAML::Node& node, const std::string& key,
                                    v1::JsonObject& kwargs) {
  HONE_ASSIGN_OR_RETURN(const Json members, ReadJson(node, key, 0));
  Json merged = ParseKwargs(kwargs);
  merged.update(members);
  kwargs.set_json(DumpJson(merged));
  return absl::OkStatus();
}

}  // namespace hone
