#include "services/orchestrator/data/files/dataset_card.h"

#include <yaml-cpp/yaml.h>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/data_limits.h"
#include "services/orchestrator/data/files/text_stream.h"

namespace hone {
namespace {

// Aliases can make a short card stand for a vast one, so what is taken from it is counted.
class CardReader {
 public:
  std::vector<Subset> Subsets(const YAML::Node& configs) {
    std::vector<Subset> subsets;
    for (const YAML::Node& config : configs) {
      if (!config.IsMap()) continue;  // old cards list only names
      subsets.push_back({.name = Text(config["config_name"]),
                         .is_default = config["default"].as<bool>(false),
                         .folder = config["data_dir"] ? Text(config["data_dir"]) : "",
                         .splits = Splits(config["data_files"])});
    }
    return subsets;
  }

 private:
  std::string Text(const YAML::Node& node) {
    auto text = node.as<std::string>();
    Spend(node, text.size());
    return text;
  }

  void Spend(const YAML::Node& node, size_t bytes) {
    bytes_ += bytes + 1;
    if (bytes_ > kMaxCardBytes) throw YAML::Exception(node.Mark(), "its aliases expand too far");
  }

  std::vector<std::string> Globs(const YAML::Node& node) {
    if (!node.IsSequence()) return {Text(node)};
    std::vector<std::string> globs;
    for (const YAML::Node& glob : node) globs.push_back(Text(glob));
    return globs;
  }

  std::vector<SplitPatterns> Splits(const YAML::Node& files) {
    if (!files || files.IsNull()) return {};
    std::vector<SplitPatterns> splits;
    if (files.IsMap()) {
      for (const auto& split : files) splits.push_back({Text(split.first), Globs(split.second)});
    } else if (files.IsSequence() && files.size() > 0 && files[0].IsMap()) {
      for (const auto& split : files)
        splits.push_back({Text(split["split"]), Globs(split["path"])});
    } else {
      splits.push_back({"train", Globs(files)});
    }
    return splits;
  }

  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Subset>> ReadSubsets(std::string_view card) {
  card = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(card, kByteOrderMark));
  const std::string yaml(card.starts_with("---") ? card.substr(0, card.find("\n---")) : "");
  if (yaml.find("configs") == std::string::npos) return std::vector<Subset>();
  if (yaml.size() > kMaxCardBytes) {
    return BadInput("its YAML is longer than the limit of ", kMaxCardBytes >> 20, " MiB");
  }
  try {
    const YAML::Node top = YAML::Load(yaml);
    if (!top.IsMap() || !top["configs"] || !top["configs"].IsSequence())
      return std::vector<Subset>();
    return CardReader().Subsets(top["configs"]);
  } catch (const YAML::Exception& error) {
    return BadInput("cannot read `configs` in its YAML (", Printable(error.what()), ")");
  }
}

}  // namespace hone
