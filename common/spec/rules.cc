#include "common/spec/rules.h"

#include <memory>

#include "common/spec/schema.h"
#include "google/protobuf/util/message_differencer.h"

namespace hone {

using google::protobuf::Message;

std::string AlgorithmSetting(const v1::RunSpec& spec) {
  const auto* algorithm = v1::Algorithm_descriptor()->FindValueByNumber(spec.algorithm());
  return "algorithm " + (algorithm != nullptr ? EnumWord(*algorithm) : "");
}

void Rules::Unused(const Message& section, std::string_view prefix,
                   std::initializer_list<std::string_view> keys, std::string_view with) {
  const std::unique_ptr<Message> defaults(section.New());
  FillSchemaDefaults(*defaults);
  for (const std::string_view key : keys) {
    const Field* field = section.GetDescriptor()->FindFieldByName(key);
    if (google::protobuf::util::MessageDifferencer().CompareWithFields(section, *defaults, {field},
                                                                       {field})) {
      continue;
    }
    if (field->message_type() == nullptr || field->is_repeated() || IsOptionalSection(*field)) {
      return Require(false, prefix, key, " does nothing with ", with, "; remove it");
    }
    for (int i = 0; i < field->message_type()->field_count(); ++i) {
      Unused(section.GetReflection()->GetMessage(section, field), absl::StrCat(prefix, key, "."),
             {field->message_type()->field(i)->name()}, with);
    }
  }
}

}  // namespace hone
