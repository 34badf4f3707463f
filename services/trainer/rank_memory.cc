#include "services/trainer/rank_memory.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "services/trainer/parallel/agreement.h"

namespace hone {

absl::StatusOr<std::shared_ptr<Tenancy>> AdmitRank(WorkerHost& host, v1::WorkerCommand load,
                                                   const BaseModel& base, const Mesh& mesh) {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  const auto local_ranks = std::ranges::count(GatherTexts(*mesh.all, name.data()), name.data());
  load.mutable_load_run()->mutable_spec()->mutable_parallel()->set_trainers(mesh.all->size());
  return host.Admit(load, base, static_cast<int>(local_ranks));
}

MemoryPlan LeastOverRanks(MemoryPlan own, const Mesh& mesh) {
  own.micro_batch_tokens = MinOver(*mesh.all, own.micro_batch_tokens);
  own.activations.bytes = MinOver(*mesh.all, own.activations.bytes);
  return own;
}

}  // namespace hone
