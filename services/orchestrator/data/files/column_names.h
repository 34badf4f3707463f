// Tells a data set's column names from other text, so as to find a header or a row.
#pragma once

#include <string_view>

#include "hone/v1/spec.pb.h"

namespace hone {

// One of the usual names for a prompt or a conversation, or a column that `spec` names. Letter case
// and outer spaces do not count.
bool IsKnownColumn(std::string_view name, const v1::DataSpec& spec);

}  // namespace hone
