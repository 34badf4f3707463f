#include "common/hub/stop_tokens.h"

#include <set>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/block_configs.h"

namespace hone {

absl::StatusOr<std::vector<int32_t>> ReadStopTokens(const std::filesystem::path& folder,
                                                    std::optional<int32_t> tokenizer_eos,
                                                    int64_t vocab) {
  std::set<int32_t> ids;
  const auto add = [&](int64_t id) {
    if (id >= 0 && id < vocab) ids.insert(static_cast<int32_t>(id));  // no other can be sampled
  };
  if (tokenizer_eos) add(*tokenizer_eos);
  for (const char* name : {"config.json", "generation_config.json"}) {
    const std::filesystem::path file = folder / name;
    if (std::error_code error; !exists(file, error)) continue;
    HONE_ASSIGN_OR_RETURN(const Json config, ReadJsonObject(file));
    // A null iterates as no values, and a number as one.
    for (const Json* section : {&config, &TextConfig(config)}) {
      for (const Json& id : Member(*section, "eos_token_id")) {
        if (!id.is_number_integer()) {
          return BadInput(file.string(), ": eos_token_id must be a token id or a list of them");
        }
        add(id.get<int64_t>());
      }
    }
  }
  return std::vector<int32_t>(ids.begin(), ids.end());
}

}  // namespace hone
