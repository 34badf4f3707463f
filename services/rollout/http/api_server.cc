#include "services/rollout/http/api_server.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/hub/stop_tokens.h"
#include "common/service/log.h"
#include "common/service/serve_settings.h"
#include "common/spec/run_tokenizer.h"
#include "services/rollout/http/api.h"

namespace hone {
namespace {

absl::StatusOr<std::unique_ptr<HttpListener>> BindFirstFree(const v1::RolloutSpec& rollout) {
  constexpr int kLastPort = 65535;
  const int last = std::min(rollout.api_port() + rollout.replicas() - 1, kLastPort);
  for (int port = rollout.api_port();; ++port) {
    auto listener = HttpListener::Bind({"127.0.0.1", port});
    if (listener.ok()) return listener;
    if (port >= last) return WithContext(listener.status(), "rollout.api_port");
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ApiServer>> StartApiServer(const v1::RunSpec& spec,
                                                          const std::filesystem::path& model_folder,
                                                          std::shared_ptr<ApiPort> port,
                                                          Metrics& metrics) {
  HONE_ASSIGN_OR_RETURN(const auto tokenizer, OpenRunTokenizer(spec, model_folder));
  ServedModel model(tokenizer);
  HONE_ASSIGN_OR_RETURN(model.stop_token_ids,
                        ReadStopTokens(model_folder, tokenizer->eos_token_id(), port->vocab()));
  model.names = {spec.name()};
  if (spec.model().name() != spec.name()) model.names.push_back(spec.model().name());
  model.live = true;
  // A request that sets nothing samples as the run does.
  model.defaults.temperature = spec.rollout().temperature();
  if (spec.model().thinking() != v1::THINKING_AUTO) {
    model.defaults.thinking = spec.model().thinking() == v1::THINKING_TRUE;
  }
  HONE_ASSIGN_OR_RETURN(auto listener, BindFirstFree(spec.rollout()));
  auto api = std::make_unique<Api>(std::move(listener), std::move(model), std::move(port),
                                   kDefaultOpenRequests, metrics);
  LogInfo("the live weights are served at ", api->base_url());
  return api;
}

}  // namespace hone
