// Runs the user's code in Python processes, of which it starts more while calls wait. A process
// that exits, or that overruns a call's timeout and cannot interrupt it, is killed and replaced.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "common/python/growth.h"
#include "common/python/manifest.h"
#include "common/python/pool_worker.h"
#include "common/service/mailbox.h"

namespace hone {

struct PythonPoolOptions {
  std::vector<PythonCode> code;
  int max_workers = 1;
  bool foreground = false;
  std::function<void(std::string)> warn = [](const std::string&) {};
};

class PythonPool : public CodeHost {
 public:
  // Starts the first process. Pools import side by side until each is awaited.
  static absl::StatusOr<std::unique_ptr<PythonPool>> Start(const v1::RunSpec& spec,
                                                           PythonPoolOptions options);
  ~PythonPool() override { Stop(); }

  // Call it once, before all that follows. An error names the key whose code is at fault.
  absl::Status AwaitImports();

  CodeTraits Traits(const std::string& key) const { return ReadTraits(first_report_, key); }
  void Stop() final;

 private:
  PythonPool() = default;

  void Submit(CodeCall call) override;

  // These run on `thread_`, which owns all that is declared after `events_`.
  void Serve();
  void Enqueue(CodeCall call);
  void Dispatch();
  void Send(int number, CodeCall call);
  void OnAnswer(int number, int64_t serial, const absl::Status& status);
  void Retire(int number, bool hung);
  void WatchProcesses();
  void OnReport(int number, const absl::StatusOr<Json>& report);
  void OnFailedStart(const absl::Status& status);
  void Grow();
  absl::Status AddWorker();
  PoolLoad CountLoad() const;

  PythonPoolOptions options_;
  PythonLaunch launch_;
  std::unique_ptr<TemporaryFolder> folder_;
  Json first_report_;
  std::thread thread_;
  Mailbox<std::function<void()>> events_;

  std::map<int, PoolWorker> workers_;
  WaitingCalls waiting_;  // for any worker
  int next_number_ = 0;
  int64_t next_serial_ = 0;
  double call_seconds_ = 0;  // a moving mean
  double start_seconds_ = 0;
  int looks_asleep_ = 0;   // in a row
  int failed_starts_ = 0;  // in a row
  bool source_changed_ = false;
  bool stopping_ = false;
};

}  // namespace hone
