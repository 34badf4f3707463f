// Typed reading of one object of a config.json. It keeps the first error, so reads need no checks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/json.h"

namespace hone {

// A key that is absent or null gives the fallback, and is an error if there is none.
class ConfigFields {
 public:
  explicit ConfigFields(const Json& object) : object_(object) {}

  bool Has(std::string_view key) const { return !Member(object_, key).is_null(); }
  int64_t Size(std::string_view key, std::optional<int64_t> fallback = std::nullopt);
  double Positive(std::string_view key, std::optional<double> fallback = std::nullopt);
  bool Flag(std::string_view key, bool fallback);
  std::string Text(std::string_view key, std::string_view fallback);

  const absl::Status& status() const { return status_; }

 private:
  void Refuse(std::string_view key, std::string_view expected);

  const Json& object_;
  absl::Status status_;
};

}  // namespace hone
