#include "services/rollout/http/serve.h"

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <thread>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/block_configs.h"
#include "common/hub/model_config.h"
#include "common/hub/model_folder.h"
#include "common/hub/peft_folder.h"
#include "common/hub/stop_tokens.h"
#include "common/service/log.h"
#include "common/service/serve_settings.h"
#include "common/service/stop_signal.h"
#include "common/spec/run_tokenizer.h"
#include "services/rollout/http/access.h"
#include "services/rollout/http/api.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

// For the engine's step in progress, and for clients that are slow to send or to read.
constexpr absl::Duration kStopWait = absl::Seconds(10);

// A signal may come until the process ends.
struct Stopping {
  std::atomic<bool> gently = false;  // there is a server, with requests to end
  absl::Notification asked;
};

Stopping& StopOnSignals() {
  static auto* const stopping = new Stopping;
  OnStopSignal([] {
    if (!stopping->gently.exchange(false)) std::quick_exit(0);
    LogInfo("stopping on a signal");
    stopping->asked.Notify();
    std::thread([] {
      absl::SleepFor(kStopWait);
      std::quick_exit(0);
    }).detach();
  });
  return *stopping;
}

absl::StatusOr<Address> ChooseAddress(const ServeSettings& settings) {
  const Address address{settings.host, settings.port};
  if (address.IsLoopback() || settings.insecure || !AccessToken().empty()) return address;
  return BadInput("--host ", Quoted(settings.host), " is not a loopback address; set HONE_TOKEN, ",
                  "which clients then send as their API key, or pass --insecure if you trust that ",
                  "network");
}

absl::StatusOr<int32_t> ContextLength(const ServeSettings& settings, const fs::path& folder) {
  if (settings.context_length > 0) return settings.context_length;
  HONE_ASSIGN_OR_RETURN(const Json config, ReadJsonObject(folder / "config.json"));
  const Json& length = Member(TextConfig(config), "max_position_embeddings");
  if (length.is_number_integer() && length > 1 && length <= std::numeric_limits<int32_t>::max()) {
    return length.get<int32_t>();
  }
  return BadInput("the model's config.json has no max_position_embeddings; pass --context-length");
}

absl::StatusOr<ServedModel> DescribeModel(const ServeSettings& settings, const fs::path& folder) {
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
  fs::path text_folder = folder;
  if (const fs::path adapter = settings.adapter; !adapter.empty()) {
    HONE_RETURN_IF_ERROR(WithContext(ReadAdapterLayout(adapter, config).status(), "--adapter"));
    // An adapter is saved with the tokenizer and the template that it was trained with.
    if (std::error_code error; exists(adapter / "tokenizer.json", error)) text_folder = adapter;
  }
  v1::RunSpec text;
  text.mutable_tokenizer()->set_chat_template(settings.chat_template);
  const auto tokenizer = OpenRunTokenizer(text, text_folder);
  if (!tokenizer.ok()) {
    return BadInput(absl::StrReplaceAll(
        tokenizer.status().message(),
        {{"tokenizer.chat_template", "--chat-template"}, {", or set tokenizer.name", ""}}));
  }
  ServedModel model(*tokenizer);
  model.names = {settings.served_name.empty() ? settings.model : settings.served_name};
  HONE_ASSIGN_OR_RETURN(model.stop_token_ids,
                        ReadStopTokens(folder, model.tokenizer->eos_token_id(), config.vocab));
  HONE_ASSIGN_OR_RETURN(model.defaults, ReadRequestDefaults(folder));
  return model;
}

void Announce(const ServedModel& model, int32_t context_tokens) {
  const RequestDefaults& defaults = model.defaults;
  LogInfo("serving '", Printable(model.names[0]), "' with a context of ", context_tokens,
          " tokens; by default, temperature is ", defaults.temperature, ", top_p ", defaults.top_p,
          " and top_k ", defaults.top_k);
}

}  // namespace

absl::Status Serve(std::string_view settings_json, decltype(RunStandalone)& run_engine) {
  StartLogging("hone-rollout", {});
  Stopping& stopping = StopOnSignals();
  const auto settings = Json::parse(settings_json).get<ServeSettings>();
  HONE_ASSIGN_OR_RETURN(const Address address, ChooseAddress(settings));
  HONE_ASSIGN_OR_RETURN(ModelFolder folder, FetchModel(settings.model, "", ModelFiles::kMetadata));
  HONE_ASSIGN_OR_RETURN(ServedModel model, DescribeModel(settings, folder.path));
  StandaloneModel weights{.nf4 = settings.quantization == "nf4", .device = settings.device};
  if (!settings.adapter.empty()) weights.adapter = settings.adapter;
  HONE_ASSIGN_OR_RETURN(weights.context_tokens, ContextLength(settings, folder.path));
  auto listener = HttpListener::Bind(address);
  HONE_RETURN_IF_ERROR(WithContext(listener.status(), "--port"));
  HONE_ASSIGN_OR_RETURN(folder, FetchModel(settings.model, folder.commit, ModelFiles::kAll));
  weights.folder = folder.path;

  Metrics metrics;
  std::optional<Api> api;
  const auto ready = [&](std::shared_ptr<ApiPort> port) {
    Announce(model, port->context_tokens());
    api.emplace(*std::move(listener), std::move(model), std::move(port), settings.max_requests,
                metrics);
    stopping.gently = true;
    std::cout << api->base_url() << std::endl;
    return absl::OkStatus();
  };
  return run_engine(weights, ready, stopping.asked, metrics);
}

}  // namespace hone
