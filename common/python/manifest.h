// The code that a pool's workers import, and what they find out about it.
#pragma once

#include <string>
#include <vector>

#include "common/base/json.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct PythonCode {
  std::string key;   // in the spec, for errors
  std::string kind;  // "reward", "environment" or "loss"
  std::string name;  // by which calls ask for it, along with `kwargs`
  std::string import_path;
  std::vector<std::string> tools;
  std::string kwargs;
};

struct CodeTraits {
  bool concurrent = false;  // async: a reward, or all that an environment's steps call
  bool concurrent_reset = false;
  bool reads_token_ids = false;
  std::string fingerprint;  // of the source files
};

// The user's loss.
PythonCode LossCode(const v1::LossSpec& loss);

std::string ManifestText(const v1::PythonSpec& python, const std::vector<PythonCode>& code,
                         bool foreground);

CodeTraits ReadTraits(const Json& report, const std::string& key);

}  // namespace hone
