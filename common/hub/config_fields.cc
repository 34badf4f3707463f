#include "common/hub/config_fields.h"

#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {

int64_t ConfigFields::Size(std::string_view key, std::optional<int64_t> fallback) {
  constexpr uint64_t kLargest = 1 << 24;  // keeps the product of two sizes far from overflow
  const Json& value = Member(object_, key);
  if (value.is_null() && fallback) return *fallback;
  const uint64_t size = value.is_number_unsigned() ? value.get<uint64_t>() : 0;
  if (size >= 1 && size <= kLargest) return static_cast<int64_t>(size);
  Refuse(key, absl::StrCat("a whole number from 1 to ", kLargest));
  return 1;
}

double ConfigFields::Positive(std::string_view key, std::optional<double> fallback) {
  const Json& value = Member(object_, key);
  if (value.is_null() && fallback) return *fallback;
  if (value.is_number() && value.get<double>() > 0) return value.get<double>();
  Refuse(key, "a number above 0");
  return 1;
}

bool ConfigFields::Flag(std::string_view key, bool fallback) {
  const Json& value = Member(object_, key);
  if (value.is_boolean()) return value.get<bool>();
  if (!value.is_null()) Refuse(key, "true or false");
  return fallback;
}

std::string ConfigFields::Text(std::string_view key, std::string_view fallback) {
  const Json& value = Member(object_, key);
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_null()) Refuse(key, "a string");
  return std::string(fallback);
}

void ConfigFields::Refuse(std::string_view key, std::string_view expected) {
  const Json& value = Member(object_, key);
  status_.Update(value.is_null()
                     ? BadInput(key, " is missing")
                     : BadInput(key, " must be ", expected, ", not ", Quoted(DumpJson(value))));
}

}  // namespace hone
