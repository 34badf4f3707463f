#include "services/orchestrator/data/files/parse_row.h"

#include <simdjson.h>

#include "common/base/status.h"

namespace hone {
namespace {

using simdjson::dom::element_type;

// False past a limit. `depth` counts the objects and arrays around `from`.
bool Convert(simdjson::dom::element from, int depth, Json& to) {
  switch (from.type()) {
    case element_type::OBJECT: {
      const simdjson::dom::object object = from.get_object().value_unsafe();
      if (depth == kMaxJsonDepth || object.size() > kMaxJsonKeys) return false;
      auto& members = (to = Json::object()).get_ref<Json::object_t&>();
      members.reserve(object.size());  // growing would copy every member
      for (const auto [key, value] : object) {
        if (!Convert(value, depth + 1, members[key])) return false;
      }
      return true;
    }
    case element_type::ARRAY: {
      const simdjson::dom::array array = from.get_array().value_unsafe();
      if (depth == kMaxJsonDepth) return false;
      auto& items = (to = Json::array()).get_ref<Json::array_t&>();
      items.reserve(array.size());
      for (const simdjson::dom::element item : array) {
        if (!Convert(item, depth + 1, items.emplace_back())) return false;
      }
      return true;
    }
    case element_type::STRING:
      to = from.get_string().value_unsafe();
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

absl::StatusOr<Json> ParseRow(std::string_view text) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element root;
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::UTF8_ERROR) {
    return BadInput("the text is not UTF-8; save the file as UTF-8 (in a spreadsheet, CSV UTF-8)");
  }
  Json row;
  if (error != simdjson::SUCCESS || !Convert(root, 0, row)) {
    // This parser says what is wrong and where, and takes integers of any size.
    HONE_ASSIGN_OR_RETURN(row, ParseJson(text));
  }
  if (!row.is_object()) {
    return BadInput("each row must be a {...} object, but this is a JSON ", row.type_name());
  }
  return row;
}

}  // namespace hone
