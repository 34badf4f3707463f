// An orchestrator's RunService. Each call has a deadline, and is tried again while the orchestrator
// is away. What the user must change is bad input.
#pragma once

#include <functional>
#include <istream>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cli/remote/commands.h"
#include "hone/v1/runs.pb.h"

namespace hone {

class Remote {
 public:
  static absl::StatusOr<std::unique_ptr<Remote>> Open(const RemoteFlags& flags);
  virtual ~Remote() = default;

  // Hears once of each absence. The default writes a line to stderr.
  std::function<void(const std::string&)> warn;

  // The request must have a `request_id`.
  virtual absl::StatusOr<v1::Run> Submit(const v1::SubmitRunRequest& request) = 0;
  virtual absl::StatusOr<v1::Run> Get(const std::string& name) = 0;
  virtual absl::StatusOr<v1::Run> Cancel(const std::string& name) = 0;
  virtual absl::StatusOr<v1::ListRunsResponse> List(const v1::ListRunsRequest& request) = 0;
  virtual absl::StatusOr<v1::ListArtifactsResponse> List(
      const v1::ListArtifactsRequest& request) = 0;

  // Shows each step after `after_step`, and every other change. Returns the run once it has ended.
  virtual absl::StatusOr<v1::Run> Watch(const std::string& name, int64_t after_step,
                                        absl::FunctionRef<void(const v1::Run&)> show) = 0;

  // Sends the data only if the orchestrator lacks it.
  virtual absl::StatusOr<v1::Upload> Upload(const std::string& file_name, std::istream& data) = 0;

  // Aborted if the file has changed or, with no etag to tell by, if the stream broke midway.
  virtual absl::Status Download(v1::DownloadArtifactRequest request,
                                absl::FunctionRef<absl::Status(std::string_view)> take) = 0;
};

// Either takes an id or a name.
std::string RunName(std::string_view id);
std::string RunIdOf(std::string_view name);

// On one line, with the field names of runs.proto.
std::string RunJson(const v1::Run& run);

}  // namespace hone
