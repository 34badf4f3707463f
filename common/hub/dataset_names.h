// Tells the name of a data file from the id of a dataset on a hub.
#pragma once

#include <string>
#include <string_view>

namespace hone {

// In lower case, as "jsonl" for a.JSONL.gz. Empty unless it is of a format that hone reads.
std::string DataExtension(std::string_view name);
// The name without that extension and what follows it.
std::string_view DataStem(std::string_view name);

// OWNER/NAME, where NAME does not end as a file's does.
bool IsDatasetId(std::string_view text);

}  // namespace hone
