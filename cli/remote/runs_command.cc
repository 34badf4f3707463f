// hone runs and hone cancel, which both print runs as they stand.
#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "cli/remote/commands.h"
#include "cli/remote/remote.h"
#include "common/artifacts/trace.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr int64_t kRunsInPage = 200;

using Row = std::array<std::string, 5>;

std::string Note(const v1::Run& run) {
  if (run.has_error()) return Quoted(run.error().message());
  if (!run.waiting_for().empty()) return "waiting for " + run.waiting_for();
  const v1::StepSummary& step = run.last_step();
  if (step.has_reward()) return absl::StrFormat("reward %.3f", step.reward());
  return step.has_loss() ? absl::StrFormat("loss %.3f", step.loss()) : "";
}

Row Describe(const v1::Run& run) {
  Row row = {RunIdOf(run.name()), StateWord(run.state()), absl::StrCat(run.last_step().step()),
             absl::FormatTime("%Y-%m-%d %H:%M", absl::FromUnixSeconds(run.create_time().seconds()),
                              absl::LocalTimeZone()),
             Note(run)};
  if (run.has_total_steps()) absl::StrAppend(&row[2], "/", run.total_steps());
  for (std::string& cell : row) cell = absl::StrReplaceAll(Printable(cell), {{"\n", " "}});
  return row;
}

void PrintTable(const std::vector<Row>& rows) {
  std::array<size_t, std::tuple_size_v<Row>> widths = {};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&line, row[i], std::string(widths[i] + 2 - row[i].size(), ' '));
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << "\n";
  }
}

}  // namespace

absl::Status RunsCommand(const RemoteFlags& flags, int64_t limit) {
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Remote> remote, Remote::Open(flags));
  std::vector<Row> rows = {{"ID", "STATE", "STEP", "SUBMITTED", ""}};
  v1::ListRunsRequest request;
  do {
    request.set_page_size(static_cast<int>(std::min(limit, kRunsInPage)));
    HONE_ASSIGN_OR_RETURN(const v1::ListRunsResponse page, remote->List(request));
    for (const v1::Run& run : page.runs()) {
      flags.json ? void(std::cout << RunJson(run) << "\n") : rows.push_back(Describe(run));
    }
    limit -= page.runs_size();
    request.set_page_token(page.next_page_token());
  } while (limit > 0 && !request.page_token().empty());
  if (!flags.json) PrintTable(rows);
  if (!request.page_token().empty()) std::cerr << "there are older runs; raise --limit\n";
  return absl::OkStatus();
}

absl::Status CancelCommand(const RemoteFlags& flags, const std::string& id) {
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Remote> remote, Remote::Open(flags));
  HONE_ASSIGN_OR_RETURN(const v1::Run run, remote->Cancel(RunName(id)));
  const std::string state = run.has_end_time() ? StateWord(run.state()) : "cancelling";
  std::cout << (flags.json ? RunJson(run) : Printable(RunIdOf(run.name()) + ": " + state)) << "\n";
  return absl::OkStatus();
}

}  // namespace hone
