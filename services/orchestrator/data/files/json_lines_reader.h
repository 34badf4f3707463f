// Reads JSON Lines.
#pragma once

#include <memory>

#include "services/orchestrator/data/files/row_reader.h"
#include "services/orchestrator/data/files/text_stream.h"

namespace hone {

std::unique_ptr<RowReader> ReadLines(TextStream text);

}  // namespace hone
