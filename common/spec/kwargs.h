// A `kwargs` setting: a mapping of the user's own, which the spec holds as JSON text.
#pragma once

#include <string>

#include "common/base/json.h"
#include "common/spec/schema.h"
#include "hone/v1/spec.pb.h"

namespace hone {

inline bool IsKwargs(const Field& field) {
  return field.message_type() == v1::JsonObject::descriptor();
}

inline v1::JsonObject& MutableKwargs(google::protobuf::Message& message, const Field& field) {
  return *static_cast<v1::JsonObject*>(message.GetReflection()->MutableMessage(&message, &field));
}

// An empty object if it is unset.
inline Json ParseKwargs(const v1::JsonObject& kwargs) {
  absl::StatusOr<Json> json = ParseJson(kwargs.json());
  return json.ok() && json->is_object() ? *std::move(json) : Json::object();
}

inline std::string KwargsText(const v1::JsonObject& kwargs) {
  return kwargs.json().empty() ? "{}" : kwargs.json();
}

}  // namespace hone
