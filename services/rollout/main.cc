#include "common/service/one_shot.h"
#include "services/rollout/rollout_service.h"
#include "services/rollout/scorer.h"

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  // `hone score` links no tensor library, and so runs `hone-rollout score MODEL [ADAPTER]`.
  if ((argc == 3 || argc == 4) && std::string_view(argv[1]) == "score") {
    const auto adapter = argc == 4 ? std::optional<std::filesystem::path>(argv[3]) : std::nullopt;
    return hone::RunOneShot(
        [&] { return hone::ScoreLines(argv[2], adapter, std::cin, std::cout); });
  }
  hone::WorkerHost host(/*colocated=*/false);
  return hone::WorkerMain(argc, argv, "hone-rollout", {hone::RolloutService(host)});
}
