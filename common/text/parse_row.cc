#include "common/text/parse_row.h"

#include <simdjson.h>

#include "common/base/status.h"

namespace hone {
namespace {

using simdjson::dom::element_type;

constexpr size_t kMostItemsCounted = 0xFFFFFF;  // by simdjson

bool HasSameKeys(const Json& json, simdjson::dom::object object) {
  if (!json.is_object() || json.size() != object.size()) return false;
  auto member = json.get_ref<const Json::object_t&>().begin();
  for (const auto field : object) {
    if (member++->first != field.key) return false;
  }
  return true;
}

// False past a limit. `depth` counts the objects and arrays around `from`. What `to` holds is
// reused where it fits, since most rows have the shape of the one before.
bool Convert(simdjson::dom::element from, int depth, Json& to) {
  switch (from.type()) {
    case element_type::OBJECT: {
      const simdjson::dom::object object = from.get_object().value_unsafe();
      if (depth == kMaxJsonDepth || object.size() > kMaxJsonKeys) return false;
      if (!HasSameKeys(to, object)) to = Json::object();
      auto& members = to.get_ref<Json::object_t&>();
      members.reserve(object.size());  // growing would copy every member
      for (const auto [key, value] : object) {
        if (!Convert(value, depth + 1, members[key])) return false;
      }
      return true;
    }
    case element_type::ARRAY: {
      const simdjson::dom::array array = from.get_array().value_unsafe();
      if (depth == kMaxJsonDepth || array.size() >= kMostItemsCounted) return false;
      if (!to.is_array()) to = Json::array();
      auto& items = to.get_ref<Json::array_t&>();
      items.resize(array.size());
      for (size_t i = 0; const simdjson::dom::element item : array) {
        if (!Convert(item, depth + 1, items[i++])) return false;
      }
      return true;
    }
    case element_type::STRING:
      if (!to.is_string()) to = "";
      to.get_ref<std::string&>() = from.get_string().value_unsafe();
      return true;
    case element_type::INT64:
    case element_type::UINT64:
      to = from.is_uint64() ? Json(from.get_uint64().value_unsafe())
                            : Json(from.get_int64().value_unsafe());
      return true;
    case element_type::DOUBLE:
      to = from.get_double().value_unsafe();
      return true;
    case element_type::BOOL:
      to = from.get_bool().value_unsafe();
      return true;
    default:
      to = nullptr;
      return from.is_null();
  }
}

}  // namespace

absl::StatusOr<Json> ParseValue(std::string_view text) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element root;
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::UTF8_ERROR) {
    return BadInput("the text is not UTF-8; save the file as UTF-8 (in a spreadsheet, CSV UTF-8)");
  }
  Json value;
  if (error == simdjson::SUCCESS && Convert(root, 0, value)) return value;
  // This parser says what is wrong and where, and takes integers of any size.
  return ParseJson(text);
}

absl::StatusOr<Json> ParseRow(std::string_view text) {
  HONE_ASSIGN_OR_RETURN(Json row, ParseValue(text));
  if (!row.is_object()) {
    return BadInput("each row must be a {...} object, but this is a JSON ", row.type_name());
  }
  return row;
}

absl::Status ParseRowInto(std::string_view text, Json& row) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element root;
  const bool valid = parser.parse(text.data(), text.size()).get(root) == simdjson::SUCCESS;
  if (valid && root.is_object() && Convert(root, 0, row)) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(row, ParseRow(text));
  return absl::OkStatus();
}

}  // namespace hone
