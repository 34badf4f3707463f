// The models that hone knows by name, from catalog.json, and what that means for a spec.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct CatalogEntry {
  std::string id;
  std::string display_name;
  std::string notes;
  std::vector<std::string> algorithms;
  std::string quantization;  // none, or nf4: what `auto` means under an adapter
  std::string thinking;      // none, hybrid or always
  std::string card;
  std::string config;  // the text of a config.json with its sizes
};

std::span<const CatalogEntry> Catalog();

// Null for any other name. The hub ignores letter case, and so does this.
const CatalogEntry* FindInCatalog(std::string_view name);

// The model's capability, or `unknown`, as it also is under a chat template that is not its own.
std::string_view ThinkingOf(const v1::RunSpec& spec);

// `entry` may be null.
absl::Status CheckAlgorithmIsListed(const v1::RunSpec& spec, const CatalogEntry* entry);

// Refuses a model or a teacher that is not listed. The error ends with `remedy`.
absl::Status CheckIsInCatalog(const v1::RunSpec& spec, std::string_view remedy);

// For a new run. One that an earlier release began may have any `model.thinking`.
absl::Status CheckThinking(const v1::RunSpec& spec, std::string_view capability);
inline absl::Status CheckThinking(const v1::RunSpec& spec) {
  return CheckThinking(spec, ThinkingOf(spec));
}

}  // namespace hone
