#include "services/rollout/http/parameters.h"

#include <limits>

#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/rollout/http/errors.h"

namespace hone {

RequestParameters::RequestParameters(Json body) : body_(std::move(body)) {
  const Json extras = OfType("extra_body", Json::value_t::object);
  if (extras.is_object()) body_.update(extras);
}

const Json& RequestParameters::Any(std::string_view name) {
  read_.insert(name);
  return Member(body_, name);
}

const Json& RequestParameters::OfType(std::string_view name, Json::value_t type) {
  static const Json kAbsent;
  const Json& value = Any(name);
  if (value.is_null() || value.type() == type) return value;
  Refuse(name, absl::StrCat("must be a JSON ", Json(type).type_name()));
  return kAbsent;
}

bool RequestParameters::Flag(std::string_view name, bool otherwise) {
  const Json& value = OfType(name, Json::value_t::boolean);
  return value.is_null() ? otherwise : value.get<bool>();
}

std::optional<int64_t> RequestParameters::Integer(std::string_view name, int64_t least,
                                                  int64_t most) {
  const Json& value = Any(name);
  if (value.is_null()) return std::nullopt;
  const bool too_large =
      value.is_number_unsigned() && value.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (value.is_number_integer() && !too_large) {
    if (const auto number = value.get<int64_t>(); number >= least && number <= most) return number;
  }
  Refuse(name, absl::StrCat("must be a whole number from ", least, " to ", most));
  return std::nullopt;
}

std::optional<double> RequestParameters::Number(std::string_view name, double least, double most) {
  const Json& value = Any(name);
  if (value.is_null()) return std::nullopt;
  if (value.is_number()) {
    if (const auto number = value.get<double>(); number >= least && number <= most) return number;
  }
  Refuse(name, absl::StrCat("must be a number from ", least, " to ", most));
  return std::nullopt;
}

void RequestParameters::Unsupported(std::string_view name, const Json& off) {
  const Json& value = Any(name);
  if (value.is_null() || value == off) return;
  Refuse(name, absl::StrCat("is not supported; leave it out, or send ", DumpJson(off)));
}

void RequestParameters::Refuse(std::string_view name, std::string_view problem) {
  status_.Update(BadParameter(name, problem));
}

absl::Status RequestParameters::Finish() const {
  HONE_RETURN_IF_ERROR(status_);
  for (const auto& [name, value] : body_.items()) {
    if (value.is_null() || read_.contains(name)) continue;
    return Blame(BadInput("the parameter ", Quoted(name), " is not supported"), name.substr(0, 100),
                 "unsupported_parameter");
  }
  return absl::OkStatus();
}

}  // namespace hone
