#include "services/trainer/trainer_service.h"

int main(int argc, char** argv) {
  hone::PrepareProcessForTensors();
  hone::WorkerHost host(/*colocated=*/false);
  return hone::WorkerMain(argc, argv, "hone-trainer", {hone::TrainerService(host)});
}
