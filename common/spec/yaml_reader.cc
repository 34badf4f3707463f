#include "common/spec/yaml_reader.h"

#include <set>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/kwargs.h"
#include "common/spec/scalar.h"
#include "common/spec/unknown_key.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

constexpr int kMaxDepth = 32;

// Stops the parser, before any tree is built, at deep nesting or at a second document.
class Limits : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (++documents_ > 1) throw YAML::ParserException(mark, "text follows the end of the document");
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {
    Enter(mark);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {
    Enter(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}

 private:
  void Enter(const YAML::Mark& mark) {
    if (++depth_ <= kMaxDepth) return;
    throw YAML::ParserException(mark, absl::StrCat("it nests over the limit of ", kMaxDepth));
  }

  int documents_ = 0;
  int depth_ = 0;
};

std::string Prefix(const std::string& key) { return key.empty() ? "" : key + "."; }

}  // namespace

YamlReader::YamlReader(Source source, KeyOrigins& origins)
    : source_(std::move(source)), origins_(origins) {
  absl::ConsumePrefix(&source_.text, "\xEF\xBB\xBF");  // the parser's positions do not count it
}

absl::StatusOr<YAML::Node> YamlReader::Parse() const {
  if (std::ssize(source_.text) > kMaxSpecBytes) {
    return BadInput(source_.name, ": larger than the limit of 1 MiB for a spec");
  }
  std::string text(source_.text);
  for (size_t i = 0; i < text.size(); ++i) {
    // A lone CR ends a line in YAML, but not in yaml-cpp.
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (Limits limits; parser.HandleNextDocument(limits);) {
    }
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    return BadInput(Where(error.mark), ": not valid YAML (", Printable(error.msg),
                    "); indent with spaces, and put text that has { } : # or \\ in single quotes");
  }
}

// A mapping's own entries, and then those that `<<` merges in and that it does not set itself.
absl::StatusOr<YamlReader::Entries> YamlReader::ListEntries(const YAML::Node& node,
                                                            const std::string& key, int depth) {
  if (!node.IsMap()) return Mismatch(node, key, "a section of `key: value` lines");
  if (depth > kMaxDepth) return BadInput(Where(node.Mark()), ": `<<` merges nest too deep");
  Entries entries;
  std::vector<YAML::Node> merged;
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string& name = entry.first.Scalar();
    HONE_RETURN_IF_ERROR(Spend(kBytesPerNode + name.size()));
    if (!seen.insert(name).second) {
      return BadInput(Where(entry.first.Mark()), ": ", Quoted(Prefix(key) + name),
                      " is set twice; keep one");
    }
    if (name != "<<") {
      entries.emplace_back(entry.first, entry.second);
    } else if (entry.second.IsSequence()) {
      for (const auto& item : entry.second) merged.push_back(item);
    } else {
      merged.push_back(entry.second);
    }
  }
  for (const YAML::Node& other : merged) {
    HONE_RETURN_IF_ERROR(Spend(kBytesPerNode));
    HONE_ASSIGN_OR_RETURN(const Entries inherited, ListEntries(other, key, depth + 1));
    for (const auto& entry : inherited) {
      if (seen.insert(entry.first.Scalar()).second) entries.push_back(entry);
    }
  }
  return entries;
}

absl::Status YamlReader::ReadSection(const YAML::Node& node, const std::string& key,
                                     Message& message) {
  HONE_ASSIGN_OR_RETURN(const Entries entries, ListEntries(node, key, 0));
  for (const auto& [name, value] : entries) {
    const Field* field = message.GetDescriptor()->FindFieldByName(name.Scalar());
    if (field == nullptr) {
      return BadInput(Where(name.Mark()), ": ",
                      UnknownKeyMessage(*message.GetDescriptor(), Prefix(key), name.Scalar()));
    }
    origins_[Prefix(key) + name.Scalar()] = Where(name.Mark());
    HONE_RETURN_IF_ERROR(ReadField(value, Prefix(key) + name.Scalar(), *field, message));
  }
  return absl::OkStatus();
}

absl::Status YamlReader::ReadField(const YAML::Node& node, const std::string& key,
                                   const Field& field, Message& message) {
  if (node.IsNull()) {
    if (IsOptionalSection(field) && !IsKwargs(field) && !IsWrittenNull(node)) {
      return BadInput(origins_[key], ": ", key, " is empty, which could mean on or off; write `",
                      field.name(), ": {}` for on, or `", field.name(), ": null` for off");
    }
    message.GetReflection()->ClearField(&message, &field);
    return absl::OkStatus();
  }
  if (field.message_type() != nullptr) return ReadCollection(node, key, field, message);
  if (field.is_repeated()) message.GetReflection()->ClearField(&message, &field);
  // A lone value stands for a list of one.
  if (!field.is_repeated() || !node.IsSequence()) return ReadScalar(node, key, field, message);
  for (const auto& item : node) {
    HONE_RETURN_IF_ERROR(Spend(kBytesPerNode));
    HONE_RETURN_IF_ERROR(ReadScalar(item, key, field, message));
  }
  // An empty list cannot be told from one that was never set.
  if (node.size() == 0 && field.enum_type() == v1::Filter_descriptor()) {
    message.GetReflection()->AddEnumValue(&message, &field, v1::FILTER_NONE);
  }
  return absl::OkStatus();
}

absl::Status YamlReader::ReadScalar(const YAML::Node& node, const std::string& key,
                                    const Field& field, Message& message) {
  if (!node.IsScalar()) return Mismatch(node, key, Expected(field));
  HONE_RETURN_IF_ERROR(Spend(node.Scalar().size()));
  const absl::Status status = SetScalar(node.Scalar(), source_.base, field, message);
  return status.ok() ? status : BadInput(Where(node.Mark()), ": ", key, " ", status.message());
}

absl::Status YamlReader::ReadCollection(const YAML::Node& node, const std::string& key,
                                        const Field& field, Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  const bool list = field.is_repeated() && !field.is_map();
  if (list ? !node.IsSequence() : !node.IsMap()) return Mismatch(node, key, Expected(field));
  if (field.is_map()) {
    HONE_ASSIGN_OR_RETURN(const Entries entries, ListEntries(node, key, 0));
    for (const auto& [name, value] : entries) {
      origins_[Prefix(key) + name.Scalar()] = Where(name.Mark());
      HONE_RETURN_IF_ERROR(ReadMapEntry(name.Scalar(), value, key, field, message));
    }
    return absl::OkStatus();
  }
  if (IsKwargs(field)) return ReadKwargs(node, key, MutableKwargs(message, field));
  if (!list) return ReadSection(node, key, *access.MutableMessage(&message, &field));

  access.ClearField(&message, &field);
  for (const auto& item : node) {
    HONE_RETURN_IF_ERROR(Spend(kBytesPerNode));
    const std::string item_key = absl::StrCat(key, "[", access.FieldSize(message, &field), "]");
    origins_[item_key] = Where(item.Mark());
    if (!item.IsMap()) {
      const bool reward = field.message_type() == v1::RewardSpec::descriptor();
      return Mismatch(item, item_key,
                      reward ? "a section such as `type: math`" : "a section such as `name: game`");
    }
    HONE_RETURN_IF_ERROR(ReadSection(item, item_key, *access.AddMessage(&message, &field)));
  }
  return absl::OkStatus();
}

absl::Status YamlReader::ReadMapEntry(const std::string& name, const YAML::Node& node,
                                      const std::string& key, const Field& field,
                                      Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  const Field& name_field = *field.message_type()->map_key();
  const int size = access.FieldSize(message, &field);
  HONE_RETURN_IF_ERROR(Spend(size));  // the search below is linear
  for (int i = 0; i < size; ++i) {
    const Message& entry = access.GetRepeatedMessage(message, &field, i);
    if (entry.GetReflection()->GetString(entry, &name_field) != name) continue;
    access.SwapElements(&message, &field, i, size - 1);
    access.RemoveLast(&message, &field);
    break;
  }
  if (node.IsNull()) return absl::OkStatus();
  Message& entry = *access.AddMessage(&message, &field);
  HONE_RETURN_IF_ERROR(ReadField(YAML::Node(name), key, name_field, entry));
  return ReadField(node, Prefix(key) + Printable(name), *field.message_type()->map_value(), entry);
}

absl::Status YamlReader::Spend(size_t bytes) {
  budget_ -= static_cast<int64_t>(bytes);
  if (budget_ >= 0) return absl::OkStatus();
  return BadInput(source_.name, ": its entries and aliases expand past the limit of 4 MiB");
}

// The parser gives `key:` and `key: null` the same node, so look at the text.
bool YamlReader::IsWrittenNull(const YAML::Node& node) const {
  const size_t position = node.Mark().pos;
  if (position >= source_.text.size()) return false;
  const std::string_view rest = source_.text.substr(position);
  return rest.starts_with('~') || absl::StartsWithIgnoreCase(rest, "null");
}

std::string YamlReader::Where(const YAML::Mark& mark) const {
  if (!source_.has_lines || mark.is_null()) return source_.name;
  return absl::StrCat(source_.name, ":", mark.line + 1);
}

absl::Status YamlReader::Mismatch(const YAML::Node& node, const std::string& key,
                                  std::string_view expected) const {
  std::string found = "nothing";
  if (node.IsScalar()) found = Quoted(node.Scalar());
  if (node.IsSequence()) found = "a list";
  if (node.IsMap()) found = "a mapping";
  return BadInput(Where(node.Mark()), ": ", key.empty() ? "a spec" : key, " must be ", expected,
                  ", not ", found);
}

}  // namespace hone
