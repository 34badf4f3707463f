// Everything that a run reads but the weights: the model's description, tokenizer, data and
// rewards.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/hub/adapter_layout.h"
#include "common/hub/model_folder.h"
#include "common/text/tokenizer.h"
#include "hone/v1/spec.pb.h"
#include "services/orchestrator/data/dataset.h"
#include "services/orchestrator/data/examples.h"
#include "services/orchestrator/rewards/rewards.h"

namespace hone {

struct TaskSource {
  std::shared_ptr<const Dataset> dataset;
  Rewards rewards;
};

struct RunInputs {
  // Its weights may not be downloaded yet. Give its `commit` to FetchModel as the revision, to get
  // the weights of the same snapshot, and with no request if they are cached.
  ModelFolder model;
  ModelConfig config;
  std::shared_ptr<const Tokenizer> tokenizer;  // null with `data.fake`, if the model has none
  std::vector<int32_t> stop_token_ids;         // sorted; empty if the model declares none
  // RL has tasks and SFT has examples. With `data.fake` there are neither.
  TaskSource train;
  std::optional<TaskSource> eval;
  std::optional<AdapterLayout> adapter;
  std::vector<std::string> warnings;  // for the start of the run
  std::shared_ptr<const Examples> examples, eval_examples;
  std::map<std::string, std::string> fingerprints;  // of the data and the model's files, by key
};

// Takes a resolved spec, and downloads only the model's small files. It refuses all that can be
// known to be wrong without the weights: the architecture, the tokenizer, the chat template, any
// data line, a missing column, a pattern, and a file in which no row fits `model.seq_len`.
absl::StatusOr<RunInputs> OpenRunInputs(const v1::RunSpec& spec);

// Downloads the weights and checks their safetensors headers, unless `model.debug.random_init`.
absl::Status FetchWeights(const v1::RunSpec& spec, const RunInputs& inputs);

}  // namespace hone
