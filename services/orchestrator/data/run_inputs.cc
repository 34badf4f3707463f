#include "services/orchestrator/data/run_inputs.h"

#include "common/base/files.h"
#include "common/base/status.h"
#include "common/hub/safetensors_header.h"
#include "common/hub/stop_tokens.h"
#include "common/spec/quantization.h"
#include "common/spec/resolve.h"

namespace hone {
namespace {

absl::StatusOr<std::shared_ptr<const Tokenizer>> OpenTokenizer(const v1::RunSpec& spec,
                                                               ModelFolder folder) {
  const std::string& name = spec.tokenizer().name();
  if (!name.empty() && name != spec.model().name()) {
    const absl::StatusOr<ModelFolder> other = FetchModel(name, "", ModelFiles::kMetadata);
    HONE_RETURN_IF_ERROR(WithContext(other.status(), "tokenizer.name"));
    folder = *other;
  }
  const std::string& chat_template = spec.tokenizer().chat_template();
  if (chat_template.empty() || IsTemplateText(chat_template)) {
    return Tokenizer::Load(folder.path, chat_template);
  }
  const absl::StatusOr<std::string> text = ReadFile(chat_template);
  HONE_RETURN_IF_ERROR(WithContext(text.status(), "tokenizer.chat_template"));
  if (!IsTemplateText(*text)) {
    return BadInput("tokenizer.chat_template: ", chat_template, " holds no Jinja template");
  }
  return Tokenizer::Load(folder.path, *text);
}

// It stops at the first prompt that fits, which also proves the template and the tokenizer.
absl::Status CheckSomePromptFits(const Dataset& dataset, const std::string& key) {
  for (int64_t row = 0; row < dataset.size(); ++row) {
    if (absl::Status status = dataset.Get(row).status(); !IsPromptTooLong(status)) return status;
  }
  return BadInput("every prompt of ", key, ".path is too long; raise model.seq_len. ",
                  dataset.Get(0).status().message());
}

absl::StatusOr<TaskSource> OpenTasks(
    const v1::DataSpec& data, const google::protobuf::RepeatedPtrField<v1::RewardSpec>& specs,
    const std::string& prefix, const PromptOptions& options) {
  HONE_ASSIGN_OR_RETURN(Rewards rewards, Rewards::Create(specs, prefix + "rewards"));
  HONE_ASSIGN_OR_RETURN(auto dataset, Dataset::Open(data, prefix + "data", options, rewards));
  HONE_RETURN_IF_ERROR(CheckSomePromptFits(*dataset, prefix + "data"));
  return TaskSource{std::move(dataset), std::move(rewards)};
}

}  // namespace

absl::StatusOr<RunInputs> OpenRunInputs(const v1::RunSpec& spec) {
  const absl::StatusOr<ModelFolder> model =
      FetchModel(spec.model().name(), spec.model().revision(), ModelFiles::kMetadata);
  HONE_RETURN_IF_ERROR(WithContext(model.status(), "model.name"));
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model->path));
  HONE_RETURN_IF_ERROR(CheckQuantization(spec, config));
  HONE_ASSIGN_OR_RETURN(const auto tokenizer, OpenTokenizer(spec, *model));
  HONE_ASSIGN_OR_RETURN(const std::vector<int32_t> stop_token_ids,
                        ReadStopTokens(model->path, tokenizer->eos_token_id(), config.vocab));

  const PromptOptions options{.tokenizer = tokenizer,
                              .thinking = spec.model().thinking() == v1::THINKING_TRUE,
                              .seq_len = spec.model().seq_len(),
                              .vocab = config.vocab};
  HONE_ASSIGN_OR_RETURN(TaskSource train, OpenTasks(spec.data(), spec.rewards(), "", options));
  RunInputs inputs{*model, config, tokenizer, stop_token_ids, std::move(train)};
  if (spec.has_eval()) {
    HONE_ASSIGN_OR_RETURN(inputs.eval,
                          OpenTasks(spec.eval().data(), spec.eval().rewards(), "eval.", options));
  }
  return inputs;
}

absl::StatusOr<ModelFolder> CheckInputsAndFetchWeights(const v1::RunSpec& spec) {
  HONE_ASSIGN_OR_RETURN(const RunInputs inputs, OpenRunInputs(spec));
  if (spec.model().debug().random_init()) return inputs.model;
  HONE_ASSIGN_OR_RETURN(ModelFolder model,
                        FetchModel(spec.model().name(), inputs.model.commit, ModelFiles::kAll));
  HONE_RETURN_IF_ERROR(ReadCheckpointIndex(model.path).status());
  return model;
}

}  // namespace hone
