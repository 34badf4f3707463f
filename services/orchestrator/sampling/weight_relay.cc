#include "services/orchestrator/sampling/weight_relay.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/artifacts/run_folder.h"
#include "common/service/log.h"
#include "services/orchestrator/sampling/broadcast_route.h"
#include "services/orchestrator/sampling/file_route.h"

namespace hone {
namespace {

constexpr size_t kPublicationsKept = 256;
constexpr double kCheckSeconds = 0.05;

}  // namespace

WeightRelay::WeightRelay(const v1::RunSpec& spec, SendCommand send)
    : timeout_seconds_(spec.weight_broadcast().timeout_seconds()), state_{std::move(send)} {
  if (spec.weight_broadcast().type() == v1::WEIGHT_BROADCAST_TYPE_NCCL) {
    route_ = std::make_unique<BroadcastRoute>(state_);
  } else {
    route_ = std::make_unique<FileRoute>(state_, RunFolder(spec.output_dir()).broadcasts());
  }
}

void WeightRelay::Publish(const v1::PublishedWeights& weights) {
  const int64_t step = weights.version().step();
  Publication& publication = publications_[step];
  if (weights.has_hash()) publication.hash = weights.hash();
  if (publications_.size() > kPublicationsKept) publications_.erase(publications_.begin());
  for (auto& [lease, server] : state_.servers) {
    if (!state_.IsBehind(lease)) server.waiting.Lap();
    if (server.step < step) publication.awaited.insert(lease);
    CompareHash(server);
  }
  state_.latest = weights;
  route_->OnPublished();
  Advance();
}

void WeightRelay::AddServer(int64_t server, std::string name) {
  state_.servers[server].name = std::move(name);
  Advance();
}

void WeightRelay::RemoveServer(int64_t server) {
  state_.servers.erase(server);
  for (auto& [step, publication] : publications_) publication.awaited.erase(server);
  route_->OnRemoved(server);
  Advance();
}

void WeightRelay::OnUpdated(int64_t lease, const v1::WeightsUpdated& reply) {
  const auto found = state_.servers.find(lease);
  if (found == state_.servers.end() || stopped_) return;
  RelayState::Server& server = found->second;
  if (reply.has_error()) {
    if (reply.needs_snapshot()) server.has_base = false;
  } else {
    const int64_t step = reply.version().step();
    NoteArrival(lease, step);
    server = {.name = std::move(server.name), .step = step, .has_base = true};
    if (reply.has_hash()) {
      server.unchecked_hash = reply.hash();
      LogDebug(absl::StrFormat("%s serves step %d, with hash %016x, from %d bytes", server.name,
                               step, reply.hash(), reply.received_bytes()));
    }
    CompareHash(server);
  }
  failure_.Update(route_->OnUpdated(lease, reply));
  Advance();
}

void WeightRelay::OnSent(const v1::WeightsSent& reply) {
  if (stopped_) return;
  failure_.Update(route_->OnSent(reply));
  Advance();
}

void WeightRelay::Advance() {
  if (state_.latest && !stopped_ && failure_.ok()) route_->Advance();
}

// A server may be sent a version that the trainer has yet to tell of.
void WeightRelay::CompareHash(RelayState::Server& server) {
  const auto published = publications_.find(server.step);
  if (!server.unchecked_hash || published == publications_.end()) return;
  const uint64_t hash = *std::exchange(server.unchecked_hash, std::nullopt);
  if (published->second.hash.value_or(hash) == hash) return;
  failure_.Update(absl::InternalError(
      absl::StrFormat("%s serves weights with hash %016x, but the trainer's of step %d have %016x",
                      server.name, hash, server.step, *published->second.hash)));
}

void WeightRelay::NoteArrival(int64_t server, int64_t step) {
  for (auto next = publications_.upper_bound(state_.servers.at(server).step);
       next != publications_.end() && next->first <= step; ++next) {
    Publication& publication = next->second;
    if (publication.awaited.erase(server) > 0 && publication.awaited.empty()) {
      sync_seconds_ = publication.since.seconds();
    }
  }
}

absl::Status WeightRelay::Check() {
  if (!failure_.ok() || since_check_.seconds() < kCheckSeconds) return failure_;
  since_check_.Lap();
  failure_ = Overdue();
  Advance();
  return failure_;
}

absl::Status WeightRelay::Overdue() const {
  if (stopped_ || !state_.latest || state_.latest->has_in_process()) return absl::OkStatus();
  std::vector<std::string_view> late;
  std::string trouble;
  for (const auto& [lease, server] : state_.servers) {
    if (!state_.IsBehind(lease) || server.waiting.seconds() < timeout_seconds_) continue;
    late.push_back(server.name);
    if (!server.trouble.empty()) trouble = "; " + server.trouble;
  }
  if (late.empty()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(
      "the weights of step ", state_.step(), " did not reach ", absl::StrJoin(late, " or "),
      " within ", timeout_seconds_, " s (weight_broadcast.timeout_seconds)", trouble));
}

}  // namespace hone
