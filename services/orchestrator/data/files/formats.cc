#include "services/orchestrator/data/files/formats.h"

#include <arrow/io/file.h>
#include <fcntl.h>

#include "services/orchestrator/data/files/arrow_status.h"
#include "services/orchestrator/data/files/json_lines_reader.h"

namespace hone {

absl::StatusOr<std::unique_ptr<RowReader>> OpenReader(const OpenFile& file, std::string_view,
                                                      const v1::DataSpec&) {
  HONE_ASSIGN_OR_RETURN(
      auto input,
      FromArrow(arrow::io::ReadableFile::Open(fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0))));
  return ReadLines(TextStream(std::move(input), /*verbatim=*/true));
}

}  // namespace hone
