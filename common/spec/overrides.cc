#include "common/spec/overrides.h"

#include <memory>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/kwargs.h"
#include "common/spec/unknown_key.h"
#include "yaml-cpp/yaml.h"

namespace hone {
namespace {

using google::protobuf::Message;
using Path = std::span<const std::string>;

// Walks down a key's parts, and has the reader set what it arrives at.
class Override {
 public:
  Override(std::string where, std::string value, const std::optional<std::filesystem::path>& base,
           KeyOrigins& origins)
      : where_(std::move(where)),
        value_(std::move(value)),
        origins_(origins),
        reader_({.text = value_, .name = where_, .has_lines = false, .base = base}, origins) {}

  absl::Status Apply(Path path, const std::string& prefix, Message& message) {
    const Field* field = message.GetDescriptor()->FindFieldByName(path.front());
    if (field == nullptr) {
      return Error(UnknownKeyMessage(*message.GetDescriptor(), prefix, path.front()));
    }
    const std::string key = prefix + path.front();
    const Path rest = path.subspan(1);
    if (rest.empty()) {
      const bool is_text = field->cpp_type() == Field::CPPTYPE_STRING &&
                           !(field->is_repeated() && value_.starts_with('['));
      HONE_ASSIGN_OR_RETURN(const YAML::Node node, Value(key, is_text));
      return reader_.ReadField(node, key, *field, message);
    }
    if (field->message_type() == nullptr || (field->is_map() && rest.size() > 1)) {
      return Error(key, " has no such keys inside it");
    }
    if (field->is_map()) {
      HONE_ASSIGN_OR_RETURN(const YAML::Node node, Value(key + "." + rest.front(), true));
      return reader_.ReadMapEntry(rest.front(), node, key, *field, message);
    }
    if (field->is_repeated()) return ApplyToItem(rest, key, *field, message);
    if (IsKwargs(*field)) return ApplyToKwargs(rest, key, *field, message);

    const google::protobuf::Reflection& access = *message.GetReflection();
    if (IsNull() && !access.HasField(message, field)) {  // clearing a key turns no section on
      const std::unique_ptr<Message> scratch(access.GetMessage(message, field).New());
      return Apply(rest, key + ".", *scratch);
    }
    return Apply(rest, key + ".", *access.MutableMessage(&message, field));
  }

 private:
  absl::Status ApplyToItem(Path path, const std::string& key, const Field& field,
                           Message& message) {
    const google::protobuf::Reflection& access = *message.GetReflection();
    const int size = access.FieldSize(message, &field);
    int index = 0;
    if (!absl::SimpleAtoi(path.front(), &index) || index < 0 || index > size) {
      return Error(key, " is a list of ", size, "; follow it with an index from 0, or with ", size,
                   " to add an item");
    }
    Message& item = index == size ? *access.AddMessage(&message, &field)
                                  : *access.MutableRepeatedMessage(&message, &field, index);
    const std::string item_key = absl::StrCat(key, "[", index, "]");
    if (path.size() > 1) return Apply(path.subspan(1), item_key + ".", item);
    if (IsNull()) {
      for (int i = index + 1; i < size; ++i) access.SwapElements(&message, &field, i - 1, i);
      access.RemoveLast(&message, &field);
      return absl::OkStatus();
    }
    HONE_ASSIGN_OR_RETURN(const YAML::Node node, Value(item_key, false));
    item.Clear();
    return reader_.ReadSection(node, item_key, item);
  }

  absl::Status ApplyToKwargs(Path path, const std::string& key, const Field& field,
                             Message& message) {
    if (IsNull() && !message.GetReflection()->HasField(message, &field)) return absl::OkStatus();
    origins_[key] = where_;
    // Only brackets and quotes make it YAML, so that `a: b` and `#1` stay text.
    YAML::Node node(value_);
    if (value_.find_first_of("[{'\"") == 0) node.reset(reader_.Parse().value_or(node));
    HONE_ASSIGN_OR_RETURN(Json value, reader_.ReadJson(node, key, path.size()));

    v1::JsonObject& kwargs = MutableKwargs(message, field);
    Json root = ParseKwargs(kwargs);
    Json* parent = nullptr;
    Json* place = &root;
    size_t index = 0;
    for (const std::string& name : path) {
      parent = place;
      if (parent->is_object() || parent->is_null()) {
        place = &(*parent)[name];
      } else if (parent->is_array() && absl::SimpleAtoi(name, &index) && index <= parent->size()) {
        place = &(*parent)[index];
      } else {
        return Error(key, " has no place for ", Quoted(name));
      }
    }
    if (IsNull()) {
      parent->is_array() ? parent->erase(index) : void(parent->erase(path.back()));
    } else {
      *place = std::move(value);
    }
    kwargs.set_json(DumpJson(root));
    return absl::OkStatus();
  }

  // The shell has taken the quotes off, so text is taken as typed: `{question} Why?` is no mapping.
  absl::StatusOr<YAML::Node> Value(const std::string& key, bool is_text) {
    origins_[key] = where_;
    if (IsNull()) return reader_.Parse();
    if (!is_text) {
      if (value_.empty()) return Error(key, " needs a value, or null to clear it");
      return reader_.Parse();
    }
    if (value_.size() > 1 && (value_[0] == '"' || value_[0] == '\'') &&
        value_.back() == value_[0]) {
      absl::StatusOr<YAML::Node> quoted = reader_.Parse();
      if (quoted.ok() && quoted->IsScalar()) return quoted;
    }
    return YAML::Node(value_);
  }

  bool IsNull() const { return value_ == "null" || value_ == "~"; }

  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return BadInput(where_, ": ", parts...);
  }

  std::string where_;
  std::string value_;
  KeyOrigins& origins_;
  YamlReader reader_;
};

}  // namespace

absl::Status ApplyOverride(const std::string& argument,
                           const std::optional<std::filesystem::path>& base, KeyOrigins& origins,
                           v1::RunSpec& spec) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos) {
    return BadInput(Quoted(argument), " is not an override; write key=value, as in optim.lr=1e-5");
  }
  const std::string key = argument.substr(0, equals);
  const std::vector<std::string> path =
      absl::StrSplit(absl::StrReplaceAll(key, {{"[", "."}, {"]", ""}}), '.');
  // The value stays out of the name, in case someone tries to pass a secret.
  Override change("override " + Quoted(key), argument.substr(equals + 1), base, origins);
  return change.Apply(path, "", spec);
}

}  // namespace hone
