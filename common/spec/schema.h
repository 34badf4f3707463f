// What reading and printing share about spec.proto.
#pragma once

#include <string>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace hone {

using Field = google::protobuf::FieldDescriptor;

// DEVICE_AUTO is written `auto`. The UNSPECIFIED value has no word, and gives "".
std::string EnumWord(const google::protobuf::EnumValueDescriptor& value);

// A section that turns something on by being there, as `model.lora` does.
bool IsOptionalSection(const Field& field);

// Sets each field that has a default in the schema, in every section that is on.
void FillSchemaDefaults(google::protobuf::Message& message);

}  // namespace hone
