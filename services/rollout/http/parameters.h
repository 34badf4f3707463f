// A request's parameters, read by type. One that nothing reads is refused.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/json.h"

namespace hone {

// A null counts as absent. A bad value reads as absent too, and the first error is kept.
class RequestParameters {
 public:
  // Some clients send their extras inside a literal `extra_body`. `body` is an object.
  explicit RequestParameters(Json body);

  // `name` must outlive this.
  const Json& Any(std::string_view name);
  const Json& OfType(std::string_view name, Json::value_t type);
  bool Flag(std::string_view name, bool otherwise = false);
  std::optional<int64_t> Integer(std::string_view name, int64_t least, int64_t most);
  std::optional<double> Number(std::string_view name, double least, double most);
  // For a feature that hone lacks: only the value that turns it off is accepted.
  void Unsupported(std::string_view name, const Json& off);

  void Refuse(std::string_view name, std::string_view problem);
  const absl::Status& status() const { return status_; }
  // The same, or else an error for a parameter that has not been read.
  absl::Status Finish() const;

 private:
  Json body_;
  std::set<std::string_view> read_;
  absl::Status status_;
};

}  // namespace hone
