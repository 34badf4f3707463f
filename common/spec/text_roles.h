// What each text in a spec stands for, and so what a spec can make its reader do.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/spec/schema.h"
#include "hone/v1/spec.pb.h"

namespace hone {

enum class TextRole {
  kUnknown,   // a field that text_roles.cc does not list; a submitted spec may not set it
  kPlain,     // it reaches nothing outside the run
  kData,      // a file, a folder of shards, or a hub dataset's id
  kModel,     // a folder or a hub id
  kAdapter,   // a folder
  kTemplate,  // Jinja text, or a file
  kModules,   // a folder to import Python from
  kOutput,    // a folder to write in
  kCode,      // an import path
  kVariable,  // the value of an environment variable
  kAddress,   // something to dial
};

// Of a field that holds text, or a list or map of texts.
TextRole RoleOf(const Field& field);

// Visits each text that is set, which `visit` may change. A key is as in `rewards[1].pattern`.
absl::Status VisitTexts(
    v1::RunSpec& spec,
    absl::FunctionRef<absl::Status(const std::string& key, TextRole, std::string& text)> visit);

bool ImportsPython(const v1::RunSpec& spec);

// A submitted spec has it in `env_vars`. Python that gets it is not given HONE_TOKEN.
inline constexpr char kSubmittedVariable[] = "HONE_SUBMITTED";

}  // namespace hone
