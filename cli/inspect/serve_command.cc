#include "cli/inspect/become_worker.h"
#include "cli/inspect/commands.h"
#include "common/service/serve_settings.h"

namespace hone {

absl::Status ServeCommand(const ServeSettings& settings) {
  return BecomeWorker("hone-rollout", {"serve", DumpJson(Json(settings))}, /*input=*/"");
}

}  // namespace hone
