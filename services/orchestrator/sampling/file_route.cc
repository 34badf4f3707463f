#include "services/orchestrator/sampling/file_route.h"

#include <algorithm>
#include <ranges>

#include "common/service/log.h"

namespace hone {

void FileRoute::Keep(const v1::PublishedWeights& weights) {
  Version& version = versions_[weights.version().step()];
  (weights.has_delta_path() ? version.delta : version.whole) = weights;
}

absl::Status FileRoute::OnUpdated(int64_t server, const v1::WeightsUpdated& reply) {
  Reader& reader = readers_[server];
  std::set<int64_t>& unanswered = reader.unanswered;
  if (!reply.has_error()) {
    unanswered.erase(unanswered.begin(), unanswered.upper_bound(reply.version().step()));
  } else if (reply.transfer() >= reader.first_transfer && !unanswered.empty()) {
    LogWarning(state_.servers.at(server).name, " is sent a snapshot, since the delta of step ",
               *unanswered.begin(), " failed: ", reply.error());
    versions_.at(*unanswered.begin()).delta_failed = true;
    reader = {.first_transfer = state_.last_transfer + 1};
  }
  return absl::OkStatus();
}

absl::Status FileRoute::OnSent(const v1::WeightsSent& reply) {
  if (reply.has_error()) {
    return absl::UnavailableError("the trainer could not write a snapshot: " + reply.error());
  }
  Keep(reply.weights());
  asked_at_.reset();
  return absl::OkStatus();
}

void FileRoute::Advance() {
  for (const auto& [server, unused] : state_.servers) CatchUp(server, readers_[server]);
  DeleteUnneeded();
}

bool FileRoute::LeadsOn(int64_t step) const {
  for (auto next = versions_.upper_bound(step); step < state_.step(); step = next++->first) {
    const Version& version = next->second;
    if (!version.delta || version.delta_failed || version.delta->base_step() != step) return false;
  }
  return true;
}

void FileRoute::CatchUp(int64_t server, Reader& reader) {
  if (!LeadsOn(reader.sent)) {
    const auto newest = std::views::reverse(versions_);
    const auto found = std::ranges::find_if(
        newest, [](const auto& entry) { return entry.second.whole.has_value(); });
    if (found == newest.end() || !LeadsOn(found->first)) {
      if (asked_at_) return;
      asked_at_ = state_.step();
      v1::WorkerCommand command;
      command.mutable_send_weights()->set_transfer(++state_.last_transfer);
      return state_.send(state_.trainer, std::move(command));
    }
    Send(server, reader, *found->second.whole);
    reader.first_transfer = state_.last_transfer;
  }
  while (reader.sent < state_.step()) {
    Send(server, reader, *versions_.upper_bound(reader.sent)->second.delta);
  }
}

void FileRoute::Send(int64_t server, Reader& reader, const v1::PublishedWeights& weights) {
  v1::WorkerCommand command;
  *command.mutable_update_weights()->mutable_weights() = weights;
  command.mutable_update_weights()->set_transfer(++state_.last_transfer);
  reader.unanswered.insert(reader.sent = weights.version().step());
  state_.send(server, std::move(command));
}

void FileRoute::DeleteUnneeded() {
  int64_t oldest_needed = asked_at_.value_or(state_.step());  // by a server that joins later
  for (const auto& [server, reader] : readers_) {
    if (!reader.unanswered.empty())
      oldest_needed = std::min(oldest_needed, *reader.unanswered.begin());
  }
  const auto remove = [&](const std::filesystem::path& named) {
    std::error_code ignored;
    if (named.has_filename()) std::filesystem::remove(folder_ / named.filename(), ignored);
  };
  while (!versions_.empty() && versions_.begin()->first < oldest_needed) {
    const Version version = std::move(versions_.extract(versions_.begin()).mapped());
    if (version.delta) remove(version.delta->delta_path());
    if (!version.whole) continue;
    remove(version.whole->snapshot_path());
    for (const std::string& path : version.whole->more_snapshot_paths()) remove(path);
  }
}

}  // namespace hone
