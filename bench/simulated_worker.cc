// simulated_worker ORCHESTRATOR trainer|rollout COUNT VOCAB: workers that cost nothing, for
// orchestrator_load.py.
#include "tests/support/simulated_worker.h"

#include <future>
#include <iostream>
#include <vector>

#include "common/base/status.h"
#include "common/service/grpc_worker_link.h"

namespace hone {
namespace {

absl::Status Work(std::string_view orchestrator, std::string_view role, int32_t vocab) {
  HONE_ASSIGN_OR_RETURN(const Address address, ParseAddress(orchestrator, /*allow_remote=*/false));
  v1::RegisterRequest request;
  request.set_role(role == "trainer" ? v1::WORKER_ROLE_TRAINER : v1::WORKER_ROLE_ROLLOUT);
  request.set_name(absl::StrCat(role, "-", gettid()));
  request.set_address("none");
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<ConnectedLink> link,
                        ConnectToOrchestrator(address, {}, request, [](const absl::Status&) {}));
  for (SimulatedWorker worker(vocab);;) {
    HONE_ASSIGN_OR_RETURN(const auto command, link->Receive(absl::Minutes(1)));
    std::optional<v1::WorkerEvent> event = command ? worker.Obey(*command) : std::nullopt;
    if (event) HONE_RETURN_IF_ERROR(link->Send(RunKey::Of(*command), *std::move(event)));
  }
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  int32_t count = 0;
  int32_t vocab = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[3], &count) || !absl::SimpleAtoi(argv[4], &vocab)) {
    std::cerr << "usage: simulated_worker ORCHESTRATOR trainer|rollout COUNT VOCAB\n";
    return 2;
  }
  std::vector<std::future<absl::Status>> workers(std::max(count, 0));
  for (auto& worker : workers)
    worker = std::async(std::launch::async, hone::Work, argv[1], argv[2], vocab);
  int exit_code = 0;
  for (auto& worker : workers) {
    if (const absl::Status status = worker.get(); !absl::IsOutOfRange(status)) {
      std::cerr << status.message() << "\n";
      exit_code = 1;
    }
  }
  return exit_code;
}
