#include "services/rollout/standalone.h"

#include "common/base/status.h"
#include "common/service/log.h"
#include "common/service/mailbox.h"
#include "services/rollout/engine_loop.h"
#include "services/rollout/served_model.h"

namespace hone {

absl::Status RunStandalone(const StandaloneModel& model,
                           absl::FunctionRef<absl::Status(std::shared_ptr<ApiPort>)> ready,
                           const absl::Notification& stop, Metrics& metrics) {
  constexpr absl::Duration kStopCheckInterval = absl::Milliseconds(100);
  const c10::InferenceMode no_autograd;
  std::optional<at::DeviceType> device;
  if (model.device != "auto") device = model.device == "cuda" ? at::kCUDA : at::kCPU;
  HONE_ASSIGN_OR_RETURN(const Backend backend, ChooseBackend(device, {}));
  UseOwnQueue(backend.device, /*urgent=*/false);
  HONE_ASSIGN_OR_RETURN(const AdaptedModel served,
                        LoadModelFolder(backend, model.folder, model.nf4, model.adapter));
  v1::RunSpec spec;
  spec.mutable_model()->set_seq_len(model.context_tokens);
  const SchedulerLimits limits = PlanServing(*served.decoder, spec);
  LogInfo("on ", backend.Describe(), ", the KV cache holds ", int64_t{limits.pages} * kPageTokens,
          " tokens");

  Mailbox<bool> wakes;
  EngineLoop loop(
      {served.decoder, served.adapter}, {limits}, model.context_tokens,
      [&wakes] { wakes.Push(true); }, metrics);
  HONE_RETURN_IF_ERROR(ready(loop.port()));
  while (!stop.HasBeenNotified()) {
    wakes.Pop(loop.idle() ? kStopCheckInterval : absl::ZeroDuration());
    if (!loop.idle()) loop.Step();
  }
  return absl::OkStatus();
}

}  // namespace hone
