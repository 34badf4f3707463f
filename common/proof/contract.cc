#include "common/proof/contract.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/model_layout.h"
#include "common/proof/adapter_check.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

using Words = std::vector<std::string>;
using Finding = absl::StatusOr<std::string>;

constexpr uintmax_t kMaxContractBytes = 64 << 10;

// The reader throws yaml-cpp's own exception, which has the line.
void Require(bool holds, const YAML::Node& node, const std::string& message) {
  if (!holds) throw YAML::Exception(node.Mark(), message);
}

Words WordsOf(const YAML::Node& node) {
  if (node.IsScalar()) return {node.Scalar()};
  Require(node.IsSequence() && node.size() > 0, node, "expected a value, or a list of values");
  Words words;
  for (const YAML::Node& item : node) {
    Require(item.IsScalar(), item, "expected a value");
    words.push_back(item.Scalar());
  }
  return words;
}

// By their keys in lower case.
std::vector<std::pair<std::string, YAML::Node>> EntriesOf(const YAML::Node& node) {
  Require(node.IsMap(), node, "expected keys with values");
  std::vector<std::pair<std::string, YAML::Node>> entries;
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string key = absl::AsciiStrToLower(entry.first.Scalar());
    Require(seen.insert(key).second, entry.first, Quoted(key) + " is there twice");
    entries.emplace_back(key, entry.second);
  }
  return entries;
}

std::string KindNamed(const std::string& word, const YAML::Node& where) {
  std::string kind = absl::AsciiStrToLower(word);
  Require(kind == "language" || kind == "vision" || kind == "head", where,
          Quoted(word) + " is none of language, vision and head");
  return kind;
}

Contract::Demand ReadDemand(const std::string& key, const YAML::Node& node) {
  if (!node.IsMap()) return {key, WordsOf(node)};
  Contract::Demand demand = {key};
  for (const auto& [bound, value] : EntriesOf(node)) {
    double number = 0;
    Require(bound == "at_least" || bound == "at_most", value,
            Quoted(bound) +
                " is neither at_least nor at_most; a value's key is written with dots, as in "
                "training.seq_len");
    Require(value.IsScalar() && absl::SimpleAtod(value.Scalar(), &number), value,
            "expected a number");
    (bound == "at_least" ? demand.at_least : demand.at_most) = number;
  }
  Require(demand.at_least || demand.at_most, node, "expected at_least or at_most");
  return demand;
}

Contract ReadSections(const YAML::Node& root) {
  Contract contract;
  for (const auto& [section, node] : EntriesOf(root)) {
    if (section == "require") {
      for (const auto& [key, value] : EntriesOf(node))
        contract.demands.push_back(ReadDemand(key, value));
    } else if (section == "kinds") {
      for (const std::string& word : WordsOf(node)) contract.kinds.push_back(KindNamed(word, node));
    } else if (section == "target_modules") {
      for (const auto& [kind, names] : EntriesOf(node))
        contract.target_modules[KindNamed(kind, names)] = WordsOf(names);
    } else {
      Require(section == "format_version", node,
              Quoted(section) + " is none of format_version, require, kinds and target_modules");
      Require(node.IsScalar() && node.Scalar() == "1", node, "this hone reads format_version 1");
    }
  }
  Require(!contract.demands.empty() || !contract.kinds.empty() || !contract.target_modules.empty(),
          root, "it demands nothing");
  return contract;
}

Finding CheckDemand(const Contract::Demand& demand, const Json& value) {
  const std::string shown = value.is_string() ? value.get<std::string>() : DumpJson(value);
  const auto is_it = [&](const std::string& word) {
    double number = 0;
    if (bool truth = false; value.is_boolean())
      return absl::SimpleAtob(word, &truth) && value == truth;
    return value.is_number() ? absl::SimpleAtod(word, &number) && value == number
                             : absl::EqualsIgnoreCase(word, shown);
  };
  if (!demand.one_of.empty() && std::ranges::none_of(demand.one_of, is_it)) {
    return BadInput("it is ", shown, ", and must be ", absl::StrJoin(demand.one_of, " or "));
  }
  if (demand.at_least && !(value.is_number() && value >= *demand.at_least))
    return BadInput("it is ", shown, ", and must be at least ", *demand.at_least);
  if (demand.at_most && !(value.is_number() && value <= *demand.at_most))
    return BadInput("it is ", shown, ", and must be at most ", *demand.at_most);
  return shown;
}

// The manifest has only the last settings, so its values say nothing of steps before a change.
Finding CheckUnchanged(const Json& manifest) {
  for (const Json& change : manifest.at("changed_on_resume")) {
    Words keys = change.at("keys");
    std::erase_if(keys, [](const std::string& key) { return key.starts_with("eval."); });
    if (keys.empty()) continue;
    return BadInput(absl::StrJoin(keys, ", "), " changed after step ", DumpJson(change.at("step")));
  }
  return "every step had these settings";
}

std::string_view KindOf(std::string_view module) {
  return module.starts_with(kTowerPrefix) ? "vision" : module == "lm_head" ? "head" : "language";
}

Finding CheckTargets(std::string_view kind, const Words& names, bool required,
                     const TensorIndex* adapter) {
  if (adapter == nullptr) return BadInput("the run has no adapter that can be read");
  std::set<std::string> modules;
  for (const auto& [tensor, entry] : *adapter) {
    // A module's bias alone does not make it a target.
    if (const std::string module = ModuleOfTensor(tensor);
        KindOf(module) == kind && !tensor.ends_with("bias"))
      modules.insert(module);
  }
  if (modules.empty())
    return absl::Status(
        required ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kUnimplemented,
        "the adapter trains no such module");
  Words missing;
  for (const std::string& name : names) {
    if (std::ranges::none_of(modules,
                             [&](const std::string& module) { return IsNamedBy(module, name); }))
      missing.push_back(name);
  }
  if (missing.empty()) return absl::StrCat(modules.size(), " modules");
  return BadInput("the adapter lacks ", absl::StrJoin(missing, ", "));
}

}  // namespace

absl::StatusOr<Contract> Contract::Read(const std::filesystem::path& file) {
  std::error_code error;
  const uintmax_t bytes = file_size(file, error);
  if (error) return BadInput("cannot read ", file.string(), ": ", error.message());
  if (bytes > kMaxContractBytes)
    return BadInput(file.string(), " is larger than the limit of 64 KiB for a contract");
  HONE_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  try {
    const std::vector<YAML::Node> documents = YAML::LoadAll(text);
    if (documents.size() != 1) return BadInput(file.string(), " must hold one YAML document");
    return ReadSections(documents.front());
  } catch (const YAML::Exception& fault) {
    return BadInput(file.string(), ":", std::max(fault.mark.line, 0) + 1, ": ", fault.msg);
  }
}

absl::StatusOr<std::vector<ProofCheck>> Contract::Check(const Json& manifest,
                                                        const TensorIndex* adapter) const {
  std::map<std::string, Json> values;
  const Json flat = manifest.flatten();
  for (const auto& [pointer, value] : flat.items()) {
    if (!pointer.starts_with("/files/"))
      values[absl::StrReplaceAll(pointer.substr(1), {{"/", "."}})] = value;
  }
  std::vector<ProofCheck> checks;
  for (const Demand& demand : demands) {
    if (!values.contains(demand.key)) {
      return BadInput("the contract requires ", Quoted(demand.key),
                      ", and a manifest has no such value; it has ",
                      absl::StrJoin(values, ", ", [](std::string* out, const auto& entry) {
                        *out += entry.first;
                      }));
    }
    checks.push_back(RunProofCheck("contract." + demand.key,
                                   [&] { return CheckDemand(demand, values[demand.key]); }));
  }
  checks.push_back(RunProofCheck("contract.unchanged", [&] { return CheckUnchanged(manifest); }));
  std::map<std::string, Words> targets = target_modules;
  for (const std::string& kind : kinds) targets.try_emplace(kind);
  for (const auto& entry : targets) {
    const bool required = std::ranges::count(kinds, entry.first) > 0;
    checks.push_back(RunProofCheck("contract.target_modules." + entry.first, [&] {
      return CheckTargets(entry.first, entry.second, required, adapter);
    }));
  }
  return checks;
}

}  // namespace hone
