// One worker's process. The kernel kills it, and all that it started, when this process ends.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/json.h"
#include "common/python/pool_folder.h"
#include "common/python/spawn.h"

namespace hone {

class PythonProcess {
 public:
  // Whatever it prints goes to stderr.
  static absl::StatusOr<std::unique_ptr<PythonProcess>> Start(const PythonLaunch& launch,
                                                              const TemporaryFolder& folder,
                                                              int number);
  PythonProcess(const PythonProcess&) = delete;
  ~PythonProcess() { Kill(); }

  // Nothing while it is still importing. Then what it found, by key, or why it cannot serve.
  std::optional<absl::StatusOr<Json>> Report();

  pid_t pid() const { return pid_; }
  const std::string& address() const { return address_; }
  bool HasExited() const;

  // Asks it to close its episodes and exit.
  void Terminate() const;
  // These two kill it. They say how it ended, and where the user's code then was.
  std::string DescribeExit();
  std::string DescribeHang();

 private:
  PythonProcess() = default;

  void Kill();
  std::string Stack() const;

  std::string program_;
  std::string stem_;  // of its files
  std::string address_;
  absl::Time started_;
  pid_t pid_ = 0;  // until it has been waited for
  int lifeline_ = -1;
  int wait_status_ = 0;
};

}  // namespace hone
