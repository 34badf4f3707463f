// `token_export`: a line for each trained path of a step, with what the loss saw at each token.
#pragma once

#include <filesystem>
#include <span>

#include "absl/status/status.h"
#include "services/trainer/dealer.h"
#include "services/trainer/loss/batch_loss.h"
#include "services/trainer/parallel/mesh.h"

namespace hone {

// From those of this rank's micro-batches, those of all. Collective.
TokenValues GatherValues(const TokenValues& own, const DealtBatch& dealt, const Mesh& mesh);

// Writes or replaces `token_exports/step_N/rank_0.jsonl` in that run folder.
absl::Status ExportTokens(const v1::Batch& batch, std::span<const MicroBatch> micro_batches,
                          const TokenValues& values, const std::filesystem::path& run_folder);

}  // namespace hone
