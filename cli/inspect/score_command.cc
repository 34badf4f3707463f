#include <vector>

#include "absl/strings/str_join.h"
#include "cli/inspect/become_worker.h"
#include "cli/inspect/commands.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/model_config.h"
#include "common/hub/model_folder.h"
#include "common/hub/peft_folder.h"
#include "common/hub/safetensors_header.h"
#include "common/text/tokenizer.h"
#include "services/orchestrator/data/json_lines.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// The tokenizer is loaded at the first text, so that ids can be scored on a model without one.
absl::StatusOr<std::vector<int64_t>> ReadIds(const Json& row, const fs::path& folder,
                                             std::shared_ptr<const Tokenizer>& tokenizer) {
  if (const Json& list = Member(row, "token_ids"); list.is_array()) {
    std::vector<int64_t> ids;
    for (const Json& id : list) {
      if (!id.is_number_integer()) {
        return BadInput("token_ids must hold whole numbers, not ", Quoted(DumpJson(id)));
      }
      ids.push_back(id.get<int64_t>());
    }
    return ids;
  }
  const Json& text = Member(row, "text");
  if (!text.is_string()) return BadInput(R"(expected {"token_ids": [...]} or {"text": "..."})");
  if (!tokenizer) {
    HONE_ASSIGN_OR_RETURN(tokenizer, Tokenizer::Load(folder));
  }
  HONE_ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                        tokenizer->Encode(text.get<std::string>(), /*add_special_tokens=*/true));
  return std::vector<int64_t>(ids.begin(), ids.end());
}

// A line of ids for each sample, as `hone-rollout score` reads them.
absl::StatusOr<std::string> ReadSamples(const fs::path& file, const fs::path& folder,
                                        int64_t vocab) {
  std::shared_ptr<const Tokenizer> tokenizer;
  std::string samples;
  const auto add = [&](const JsonLine& line) -> absl::Status {
    HONE_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ReadIds(line.row, folder, tokenizer));
    if (ids.empty()) return BadInput("the sample has no tokens");
    for (const int64_t id : ids) {
      if (id >= 0 && id < vocab) continue;
      return BadInput("token id ", id, " is outside the model's vocabulary of ", vocab);
    }
    absl::StrAppend(&samples, absl::StrJoin(ids, " "), "\n");
    return absl::OkStatus();
  };
  HONE_RETURN_IF_ERROR(ReadJsonLines(file, add));
  return samples;
}

}  // namespace

absl::Status ScoreCommand(const std::string& model, const fs::path& file, const fs::path& adapter,
                          bool nf4) {
  HONE_ASSIGN_OR_RETURN(ModelFolder folder, FetchModel(model, "", ModelFiles::kMetadata));
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder.path));
  if (!adapter.empty())
    HONE_RETURN_IF_ERROR(WithContext(ReadAdapterLayout(adapter, config).status(), "--adapter"));
  HONE_ASSIGN_OR_RETURN(const std::string samples, ReadSamples(file, folder.path, config.vocab));
  HONE_ASSIGN_OR_RETURN(folder, FetchModel(model, folder.commit, ModelFiles::kAll));
  HONE_RETURN_IF_ERROR(ReadCheckpointIndex(folder.path).status());

  std::vector<std::string> arguments = {"score", nf4 ? "nf4" : "auto", folder.path};
  if (!adapter.empty()) arguments.push_back(adapter);
  return BecomeWorker("hone-rollout", arguments, samples);
}

}  // namespace hone
