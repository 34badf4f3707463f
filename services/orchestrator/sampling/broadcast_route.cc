#include "services/orchestrator/sampling/broadcast_route.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/service/log.h"

namespace hone {
namespace {

// Their pauses outlast a lease, so a server that is gone cannot use them up.
constexpr int kMostTries = 7;

bool Has(const std::vector<int64_t>& servers, int64_t server) {
  return std::ranges::binary_search(servers, server);
}

}  // namespace

void BroadcastRoute::OnRemoved(int64_t server) {
  for (Lane* lane : {&followers_, &newcomers_}) {
    if (Has(lane->group.servers, server)) Dissolve(lane->group);
    if (Has(lane->failed, server)) lane->failures = 0;
  }
}

absl::Status BroadcastRoute::OnUpdated(int64_t server, const v1::WeightsUpdated& reply) {
  return OnAnswer(server, reply.transfer(), reply.has_error() ? &reply.error() : nullptr);
}

absl::Status BroadcastRoute::OnSent(const v1::WeightsSent& reply) {
  return OnAnswer(state_.trainer, reply.transfer(), reply.has_error() ? &reply.error() : nullptr);
}

absl::Status BroadcastRoute::OnAnswer(int64_t worker, int64_t transfer, const std::string* error) {
  Lane& lane = followers_.group.transfer == transfer ? followers_ : newcomers_;
  Group& group = lane.group;
  if (group.transfer != transfer || group.awaited.erase(worker) == 0) return absl::OkStatus();
  if (error == nullptr) {
    if (group.awaited.empty()) lane.failures = 0;
    return absl::OkStatus();
  }
  const std::string trouble = absl::StrCat(
      worker == state_.trainer ? "the trainer" : state_.servers.at(worker).name, " says: ", *error);
  for (const int64_t server : group.servers) state_.servers.at(server).trouble = trouble;
  lane.failed = group.servers;
  lane.since_failure.Lap();
  Dissolve(group);
  if (++lane.failures < kMostTries) {
    LogWarning("a broadcast of weights failed, and is tried again; ", trouble);
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat("the weights of step ", state_.step(),
                                             " could not be broadcast in ", kMostTries, " tries; ",
                                             trouble));
}

void BroadcastRoute::Advance() {
  Advance(followers_, newcomers_, /*has_base=*/true);
  Advance(newcomers_, followers_, /*has_base=*/false);
}

void BroadcastRoute::Advance(Lane& lane, Lane& other, bool has_base) {
  const double pause = lane.failures > 0 ? std::ldexp(first_pause_seconds_, lane.failures - 1) : 0;
  if (!lane.group.awaited.empty() || lane.since_failure.seconds() < pause) return;
  std::vector<int64_t> servers;
  for (const auto& [lease, server] : state_.servers) {
    const bool busy = !other.group.awaited.empty() && Has(other.group.servers, lease);
    if (server.has_base == has_base && !busy) servers.push_back(lease);
  }
  if (std::ranges::none_of(servers, [&](int64_t server) { return state_.IsBehind(server); }))
    return;
  if (servers == other.group.servers) std::swap(lane.group, other.group);
  if (servers != lane.group.servers) {
    Dissolve(lane.group);
    if (std::ranges::find_first_of(servers, other.group.servers) != servers.end()) {
      Dissolve(other.group);
    }
    lane.group.servers = std::move(servers);
  }
  Start(lane.group);
}

void BroadcastRoute::Start(Group& group) {
  v1::WeightGroup named;
  if (group.id == 0) {
    group.id = ++last_group_;
    for (const int64_t server : group.servers) named.add_names(state_.servers.at(server).name);
  }
  named.set_id(group.id);
  named.set_size(static_cast<int32_t>(group.servers.size()) + 1);
  group.transfer = ++state_.last_transfer;
  group.awaited = {group.servers.begin(), group.servers.end()};
  group.awaited.insert(state_.trainer);

  v1::WorkerCommand request;
  request.mutable_send_weights()->set_transfer(group.transfer);
  *request.mutable_send_weights()->mutable_group() = named;
  state_.send(state_.trainer, std::move(request));
  for (const int64_t server : group.servers) {
    named.set_member(named.member() + 1);
    v1::WorkerCommand command;
    v1::UpdateWeights& update = *command.mutable_update_weights();
    *update.mutable_weights() = *state_.latest;
    update.set_transfer(group.transfer);
    *update.mutable_group() = named;
    state_.send(server, std::move(command));
  }
}

void BroadcastRoute::Dissolve(Group& group) {
  const Group old = std::exchange(group, {});
  if (old.id == 0) return;
  v1::WorkerCommand command;
  command.mutable_leave_weight_group()->set_id(old.id);
  state_.send(state_.trainer, command);
  for (const int64_t server : old.servers) {
    if (state_.servers.contains(server)) state_.send(server, command);
  }
}

}  // namespace hone
