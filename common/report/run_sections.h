// The parts of a report that are about one run, as HTML. Each is empty if it has nothing to show.
#pragma once

#include <string>

#include "common/report/reported_run.h"

namespace hone {

std::string HeadlineSection(const ReportedRun& run);
std::string TimeSection(const ReportedRun& run);
std::string WarningsSection(const ReportedRun& run);
std::string CompletionsSection(const ReportedRun& run);

}  // namespace hone
