#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "cli/remote/commands.h"
#include "cli/remote/follow.h"
#include "cli/remote/portable_spec.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace hone {
namespace {

std::string NewRequestId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

}  // namespace

absl::Status SubmitCommand(const RemoteFlags& flags, const SubmitArguments& arguments) {
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Remote> remote, Remote::Open(flags));
  v1::SubmitRunRequest request;
  HONE_ASSIGN_OR_RETURN(*request.mutable_spec(), PortableSpec(arguments, *remote));
  request.set_run_id(arguments.run_id);
  request.set_request_id(arguments.request_id.empty() ? NewRequestId() : arguments.request_id);
  const absl::StatusOr<v1::Run> run = remote->Submit(request);
  if (absl::IsUnavailable(run.status())) {
    return absl::UnavailableError(absl::StrCat(
        run.status().message(), "\nthe run may be queued all the same; to be sure of just one, ",
        "submit it again with --request-id ", request.request_id()));
  }
  HONE_RETURN_IF_ERROR(run.status());
  std::cout << (flags.json ? RunJson(*run) : Printable(RunIdOf(run->name()))) << std::endl;
  if (!arguments.watch) return absl::OkStatus();
  return Follow(*remote, run->name(), /*after_step=*/0, flags.json);
}

}  // namespace hone
