#include "common/spec/catalog.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/schema.h"

namespace hone {
namespace {

constexpr std::string_view kCatalogText =
#include "catalog.json.inc"
    ;

std::vector<CatalogEntry> ReadCatalog() {
  std::vector<CatalogEntry> entries;
  for (const Json& entry : Json::parse(kCatalogText)) {
    entries.push_back({entry.at("id"), entry.at("display_name"), entry.at("notes"),
                       entry.at("algorithms"), entry.at("quantization"), entry.at("thinking"),
                       entry.at("card"), entry.at("config").dump()});
  }
  return entries;
}

}  // namespace

std::span<const CatalogEntry> Catalog() {
  static const auto& entries = *new auto(ReadCatalog());
  return entries;
}

const CatalogEntry* FindInCatalog(std::string_view name) {
  for (const CatalogEntry& entry : Catalog()) {
    if (absl::EqualsIgnoreCase(entry.id, name)) return &entry;
  }
  return nullptr;
}

std::string_view ThinkingOf(const v1::RunSpec& spec) {
  const CatalogEntry* entry = FindInCatalog(spec.model().name());
  const v1::TokenizerSpec& tokenizer = spec.tokenizer();
  const bool own = tokenizer.chat_template().empty() &&
                   (tokenizer.name().empty() || tokenizer.name() == spec.model().name());
  return entry != nullptr && own ? std::string_view(entry->thinking) : "unknown";
}

absl::Status CheckAlgorithmIsListed(const v1::RunSpec& spec, const CatalogEntry* entry) {
  const std::string algorithm =
      EnumWord(*v1::Algorithm_descriptor()->FindValueByNumber(spec.algorithm()));
  if (entry == nullptr || std::ranges::count(entry->algorithms, algorithm) > 0)
    return absl::OkStatus();
  return BadInput("algorithm ", algorithm, " does not work with model.name ", entry->id,
                  ", which takes ", absl::StrJoin(entry->algorithms, ", "));
}

absl::Status CheckIsInCatalog(const v1::RunSpec& spec, std::string_view remedy) {
  for (const auto& [key, name] :
       {std::pair("model.name", spec.model().name()), {"loss.teacher", spec.loss().teacher()}}) {
    if (name.empty() || FindInCatalog(name) != nullptr) continue;
    return BadInput(key, " ", Printable(name),
                    " is not in the catalog, which `hone models` lists; ", remedy);
  }
  return absl::OkStatus();
}

absl::Status CheckThinking(const v1::RunSpec& spec, std::string_view capability) {
  const v1::Thinking asked = spec.model().thinking();
  const bool cannot = asked == v1::THINKING_TRUE && capability == "none";
  if (!cannot && !(asked == v1::THINKING_FALSE && capability == "always")) return absl::OkStatus();
  return BadInput("model.thinking is ", cannot ? "true" : "false", ", but model.name ",
                  spec.model().name(), cannot ? " cannot think" : " always thinks",
                  "; set it to auto");
}

}  // namespace hone
