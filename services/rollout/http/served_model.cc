#include "services/rollout/http/served_model.h"

#include <limits>

#include "common/base/status.h"
#include "common/service/log.h"
#include "services/rollout/http/parameters.h"

namespace hone {

ServedModel::ServedModel(std::shared_ptr<const Tokenizer> text)
    : tokenizer(std::move(text)),
      parser(ReplyParser::For(*tokenizer)),
      call_style(LearnCallStyle(*tokenizer)) {}

absl::StatusOr<RequestDefaults> ReadRequestDefaults(const std::filesystem::path& folder) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  const std::filesystem::path file = folder / "generation_config.json";
  if (std::error_code error; !exists(file, error)) return RequestDefaults{};
  HONE_ASSIGN_OR_RETURN(const Json config, ReadJsonObject(file));
  for (const auto& [name, off] : {std::pair{"repetition_penalty", 1}, {"min_p", 0}}) {
    const Json& value = Member(config, name);
    if (!value.is_null() && value != off) LogWarning(file.string(), ": ", name, " is not applied");
  }

  RequestParameters settings(config);
  RequestDefaults defaults{.temperature = settings.Number("temperature", 0, 100).value_or(1),
                           .top_p = settings.Number("top_p", 0, 1).value_or(1),
                           .top_k = settings.Integer("top_k", -1, kMost).value_or(0),
                           .max_tokens = settings.Integer("max_new_tokens", 1, kMost)};
  if (!settings.Flag("do_sample", /*otherwise=*/true)) defaults.temperature = 0;
  HONE_RETURN_IF_ERROR(WithContext(settings.status(), file.string()));
  return defaults;
}

}  // namespace hone
