#include "services/orchestrator/data/run_inputs.h"

#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "common/hub/safetensors_header.h"
#include "common/hub/stop_tokens.h"
#include "common/spec/quantization.h"
#include "common/spec/resolve.h"
#include "common/spec/trained_layout.h"
#include "services/orchestrator/data/epoch_order.h"
#include "services/orchestrator/data/model_fingerprints.h"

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

// It stops at the first row with something to train. A large file is sampled, for a limited time.
absl::Status CheckSomeRowTrains(const Examples& examples, const std::string& key) {
  constexpr int64_t kFewestRows = 1000;
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  const absl::Status first = examples.Get(0).status();
  if (!IsPromptTooLong(first)) return first;
  int64_t tried = 0;
  for (; tried < examples.size() && (tried < kFewestRows || absl::Now() < deadline); ++tried) {
    absl::Status status = examples.Get(ShuffledRow(tried, examples.size(), /*seed=*/0)).status();
    if (!IsPromptTooLong(status)) return status;
  }
  return BadInput("no row of ", key, ".path has anything to train within model.seq_len",
                  tried < examples.size() ? absl::StrCat(", in a sample of ", tried) : "", ". ",
                  first.message());
}

absl::StatusOr<std::shared_ptr<const Examples>> OpenExamples(const v1::DataSpec& data,
                                                             const std::string& key,
                                                             const PromptOptions& options) {
  HONE_ASSIGN_OR_RETURN(auto examples, Examples::Open(data, key, options));
  HONE_RETURN_IF_ERROR(CheckSomeRowTrains(*examples, key));
  return examples;
}

absl::Status OpenData(const v1::RunSpec& spec, RunInputs& inputs) {
  PromptOptions options{.tokenizer = inputs.tokenizer,
                        .seq_len = spec.model().seq_len(),
                        .vocab = inputs.config.vocab,
                        .stop_token_ids = inputs.stop_token_ids};
  if (spec.model().thinking() != v1::THINKING_AUTO) {
    options.thinking = spec.model().thinking() == v1::THINKING_TRUE;
  }
  const v1::EvalSpec& eval = spec.eval();
  if (IsSupervised(spec)) {
    HONE_ASSIGN_OR_RETURN(inputs.examples, OpenExamples(spec.data(), "data", options));
    inputs.fingerprints["data.path"] = inputs.examples->fingerprint();
    if (!spec.has_eval()) return absl::OkStatus();
    HONE_ASSIGN_OR_RETURN(inputs.eval_examples, OpenExamples(eval.data(), "eval.data", options));
    inputs.fingerprints["eval.data.path"] = inputs.eval_examples->fingerprint();
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(inputs.train, OpenTasks(spec.data(), spec.rewards(), "", options));
  inputs.fingerprints["data.path"] = inputs.train.dataset->fingerprint();
  if (!spec.has_eval()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(inputs.eval, OpenTasks(eval.data(), eval.rewards(), "eval.", options));
  inputs.fingerprints["eval.data.path"] = inputs.eval->dataset->fingerprint();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RunInputs> OpenRunInputs(const v1::RunSpec& spec) {
  const absl::StatusOr<ModelFolder> model =
      FetchModel(spec.model().name(), spec.model().revision(), ModelFiles::kMetadata);
  HONE_RETURN_IF_ERROR(WithContext(model.status(), "model.name"));
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadRunModel(spec, model->path));
  HONE_RETURN_IF_ERROR(CheckQuantization(spec, config));
  RunInputs inputs{.model = *model, .config = config};
  HONE_ASSIGN_OR_RETURN(inputs.adapter, PlanAdapter(spec, config, &inputs.warnings));
  std::error_code error;
  if (!spec.data().has_fake() || exists(model->path / "tokenizer.json", error) ||
      (!spec.tokenizer().name().empty() && spec.tokenizer().name() != spec.model().name())) {
    HONE_ASSIGN_OR_RETURN(inputs.tokenizer, OpenTokenizer(spec, *model));
  }
  inputs.fingerprints = FingerprintModel(spec);
  const auto eos = inputs.tokenizer ? inputs.tokenizer->eos_token_id() : std::nullopt;
  HONE_ASSIGN_OR_RETURN(inputs.stop_token_ids, ReadStopTokens(model->path, eos, config.vocab));
  if (!spec.data().has_fake()) HONE_RETURN_IF_ERROR(OpenData(spec, inputs));
  return inputs;
}

absl::Status FetchWeights(const v1::RunSpec& spec, const RunInputs& inputs) {
  if (spec.model().debug().random_init()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const ModelFolder model,
                        FetchModel(spec.model().name(), inputs.model.commit, ModelFiles::kAll));
  return ReadCheckpointIndex(model.path).status();
}

}  // namespace hone
