#include "common/text/typed_argument.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "common/text/cells.h"

namespace hone {
namespace {

using Types = std::set<std::string_view>;

// JSON Schema's names, with every number a "number". An empty name stands for any type.
void AddTypes(const Json& schema, Types& types) {
  bool declared = false;
  // A string iterates as one value, and a null as none.
  for (const Json& type : Member(schema, "type")) {
    types.insert(type == "integer" ? "number" : StringIn(type));
    declared = true;
  }
  for (const Json& value : Member(schema, "enum")) {
    types.insert(value.type_name());
    declared = true;
  }
  for (const char* key : {"anyOf", "oneOf"}) {
    for (const Json& choice : Member(schema, key)) {
      AddTypes(choice, types);
      declared = true;
    }
  }
  if (Member(schema, "nullable") == true) types.insert("null");
  if (!declared) types.insert("");
}

// Takes a quoted string off the front of `text`, and gives it in JSON's quotes.
std::string TakeString(std::string_view& text) {
  const char quote = text.front();
  std::string json = "\"";
  size_t i = 1;
  for (; i < text.size() && text[i] != quote; ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) {
      if (text[++i] != '\'') json += '\\';
    } else if (text[i] == '"') {
      json += '\\';
    }
    json += text[i];
  }
  if (i < text.size()) json += '"';
  text.remove_prefix(std::min(i + 1, text.size()));
  return json;
}

std::string PythonToJson(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 2>, 3> kWords = {
      {{"True", "true"}, {"False", "false"}, {"None", "null"}}};
  std::string json;
  while (!text.empty()) {
    const auto word =
        std::ranges::find_if(kWords, [&](const auto& pair) { return text.starts_with(pair[0]); });
    if (word != kWords.end()) {
      json += (*word)[1];
      text.remove_prefix((*word)[0].size());
    } else if (text.front() == '\'' || text.front() == '"') {
      json += TakeString(text);
    } else {
      json += text.front();
      text.remove_prefix(1);
    }
  }
  return json;
}

}  // namespace

const Json* FindTool(const Json& tools, std::string_view name) {
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? Member(tool, "function") : tool;
    if (StringIn(Member(function, "name")) == name) return &function;
  }
  return nullptr;
}

Json TypedArgument(const Json& tools, std::string_view tool, std::string_view name,
                   std::string_view text) {
  Types types;
  if (const Json* function = FindTool(tools, tool)) {
    AddTypes(Member(Member(Member(*function, "parameters"), "properties"), name), types);
  }
  const absl::StatusOr<Json> value = ParseJson(PythonToJson(text));
  if (!value.ok() || value->is_string()) return text;
  const bool fits = types.empty() || types.contains("") || types.contains(value->type_name());
  // Models write null for an argument that they could have left out.
  return fits || (value->is_null() && !types.contains("string")) ? *value : Json(text);
}

}  // namespace hone
