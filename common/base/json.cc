#include "common/base/json.h"

#include <vector>

#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::Status CheckLimits(std::string_view text) {
  std::vector<int> keys;  // of each open object or array
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      keys.push_back(0);
      if (keys.size() > kMaxJsonDepth) {
        return BadInput("the JSON nests deeper than the limit of ", kMaxJsonDepth, " levels");
      }
    } else if (!keys.empty() && (c == '}' || c == ']')) {
      keys.pop_back();
    } else if (!keys.empty() && c == ':' && ++keys.back() > kMaxJsonKeys) {
      return BadInput("a JSON object has more than the limit of ", kMaxJsonKeys, " keys");
    }
  }
  return absl::OkStatus();
}

// The library's message, less its exception id and, for one line of text, its line number.
std::string Reason(const Json::exception& error, bool one_line) {
  std::string_view reason = error.what();
  const std::string_view prefix = one_line ? "parse error at line 1, " : "parse error at ";
  reason.remove_prefix(reason.find("] ") + 2);
  if (reason.starts_with(prefix)) reason.remove_prefix(prefix.size());
  return Printable(reason.substr(0, reason.find("; last read")).substr(0, 300));
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  HONE_RETURN_IF_ERROR(CheckLimits(text));
  // The parser would take a NUL for the end of the text, and drop what follows.
  if (text.find('\0') != std::string_view::npos) {
    return BadInput("not valid JSON (it has NUL bytes, so it is not UTF-8 text)");
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const bool one_line = text.find('\n') == std::string_view::npos;
    return BadInput("not valid JSON (", Reason(error, one_line), ")");
  }
}

absl::StatusOr<Json> ReadJsonObject(const std::filesystem::path& file) {
  HONE_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return WithContext(json.status(), file.string());
  if (!json->is_object()) return BadInput(file.string(), ": expected a JSON object");
  return json;
}

const Json& Member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string DumpJson(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace hone
