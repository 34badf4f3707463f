#include "services/trainer/optim/whole_updates.h"

#include <numeric>

#include "common/base/progress.h"

namespace hone {
namespace {

// One update for each of the first ranks.
void RunRound(std::span<const WholeUpdate> round, Communicator& shards,
              const StepSettings& settings) {
  std::vector<Tensor> parts;
  std::vector<int64_t> to_owners(shards.size());
  for (size_t owner = 0; owner < round.size(); ++owner) {
    to_owners[owner] = parts.emplace_back(round[owner].grad).numel();
  }
  const WholeUpdate* owned = shards.rank() < std::ssize(round) ? &round[shards.rank()] : nullptr;
  const std::vector<int64_t> from_holders =
      owned != nullptr ? owned->counts : std::vector<int64_t>(shards.size());
  const Tensor held = at::cat(parts).to(shards.device());
  const Tensor whole =
      at::empty({std::reduce(from_holders.begin(), from_holders.end())}, held.options());

  shards.AllToAll(whole, from_holders, held, to_owners).Wait();
  if (owned != nullptr) owned->direction(whole, settings);
  shards.AllToAll(held, to_owners, whole, from_holders).Wait();
  const std::vector<Tensor> directions = held.split_with_sizes(to_owners);
  for (size_t i = 0; i < parts.size(); ++i) parts[i].copy_(directions[i]);
}

}  // namespace

void RunWholeUpdates(std::span<const WholeUpdate> updates, Communicator& shards,
                     const StepSettings& settings) {
  while (!updates.empty()) {
    const size_t count = std::min<size_t>(updates.size(), shards.size());
    RunRound(updates.first(count), shards, settings);
    updates = updates.subspan(count);
    NoteProgress();
  }
}

}  // namespace hone
