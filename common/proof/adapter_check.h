// Whether an adapter's tensors are those that PEFT would expect from its config, with no base
// model.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/proof/result_scan.h"

namespace hone {

// It gives what it found, as RunProofCheck takes it.
absl::StatusOr<std::string> CheckAdapter(const std::filesystem::path& folder,
                                         const ResultScan& scan, const Json& manifest);

// The module that one of an adapter's tensors belongs to.
std::string ModuleOfTensor(std::string_view name);
// By PEFT's rule for a list of names.
bool IsNamedBy(std::string_view module, std::string_view name);

}  // namespace hone
