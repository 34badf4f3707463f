#include <iostream>

#include "common/base/status.h"
#include "services/rollout/rollout_service.h"
#include "services/rollout/scorer.h"

namespace {

// `hone score` links no tensor library, and so runs `hone-rollout score MODEL [ADAPTER]`.
int Score(const char* model, const char* adapter) {
  absl::Status status;
  try {
    status = hone::ScoreLines(model, adapter != nullptr ? std::optional(adapter) : std::nullopt,
                              std::cin, std::cout);
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (!status.ok()) std::cerr << "hone: " << status.message() << "\n";
  return hone::ExitCode(status);
}

}  // namespace

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  if ((argc == 3 || argc == 4) && std::string_view(argv[1]) == "score") {
    return Score(argv[2], argv[3]);
  }
  hone::WorkerHost host(/*colocated=*/false);
  return hone::WorkerMain(argc, argv, "hone-rollout", {hone::RolloutService(host)});
}
