// Reads one YAML text, a spec file or the value of an override, into messages by reflection.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "common/spec/schema.h"
#include "hone/v1/spec.pb.h"
#include "yaml-cpp/node/node.h"

namespace hone {

inline constexpr int64_t kMaxSpecBytes = 1 << 20;

// Where each key was last set, as "file:line", so that later checks can point there too.
using KeyOrigins = std::map<std::string, std::string, std::less<>>;

class YamlReader {
 public:
  using Message = google::protobuf::Message;

  struct Source {
    std::string_view text;
    std::string name;
    bool has_lines = true;
    std::optional<std::filesystem::path> base;  // of relative paths; with none they stay as written
  };

  YamlReader(Source source, KeyOrigins& origins);

  // The text's one document.
  absl::StatusOr<YAML::Node> Parse() const;

  // Sections merge into what `message` holds, lists replace it, and null clears it. `key` is the
  // dotted key of the section or field, and is empty for the whole spec.
  absl::Status ReadSection(const YAML::Node& node, const std::string& key, Message& message);
  absl::Status ReadField(const YAML::Node& node, const std::string& key, const Field& field,
                         Message& message);
  absl::Status ReadMapEntry(const std::string& name, const YAML::Node& node, const std::string& key,
                            const Field& field, Message& message);
  // A value of the user's own, which stands `depth` levels inside a `kwargs`. The text decides each
  // scalar's type.
  absl::StatusOr<Json> ReadJson(const YAML::Node& node, const std::string& key, size_t depth);

 private:
  static constexpr size_t kBytesPerNode = 64;

  using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;

  absl::StatusOr<Entries> ListEntries(const YAML::Node& node, const std::string& key, int depth);
  absl::Status ReadScalar(const YAML::Node& node, const std::string& key, const Field& field,
                          Message& message);
  absl::Status ReadCollection(const YAML::Node& node, const std::string& key, const Field& field,
                              Message& message);
  absl::Status ReadKwargs(const YAML::Node& node, const std::string& key, v1::JsonObject& kwargs);
  absl::Status Spend(size_t bytes);
  bool IsWrittenNull(const YAML::Node& node) const;
  std::string Where(const YAML::Mark& mark) const;
  absl::Status Mismatch(const YAML::Node& node, const std::string& key,
                        std::string_view expected) const;

  Source source_;
  KeyOrigins& origins_;
  int64_t budget_ = 4 * kMaxSpecBytes;  // aliases may not expand the text beyond this
};

}  // namespace hone
