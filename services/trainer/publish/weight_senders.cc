#include "services/trainer/publish/weight_senders.h"

#include "common/base/status.h"
#include "common/service/log.h"
#include "common/spec/resolve.h"
#include "common/weights/transfer/weight_files.h"
#include "services/trainer/publish/weight_publisher.h"
#include "services/trainer/publish/weight_shelf.h"

namespace hone {
namespace {

void Answer(WorkerLink& link, const RunKey& run, int64_t transfer,
            absl::FunctionRef<absl::StatusOr<v1::PublishedWeights>()> send) {
  v1::WorkerEvent event;
  v1::WeightsSent& sent = *event.mutable_weights_sent();
  sent.set_transfer(transfer);
  const absl::Status status = Caught([&]() -> absl::Status {
    HONE_ASSIGN_OR_RETURN(v1::PublishedWeights weights, send());
    *sent.mutable_weights() = std::move(weights);
    return absl::OkStatus();
  });
  if (!status.ok()) sent.set_error(status.message());
  link.Send(run, std::move(event)).IgnoreError();  // the train loop will find the link broken too
}

absl::StatusOr<std::unique_ptr<RendezvousHost>> Host(const v1::WeightBroadcastSpec& settings,
                                                     const WorkerLink& link) {
  MeetingPoint where = {settings.host(), settings.port()};
  if (where.host.empty()) {
    HONE_ASSIGN_OR_RETURN(where.host, LocalAddressToward(link.orchestrator_host()));
  }
  auto host = RendezvousHost::Start(where);
  if (host.ok()) return host;
  return absl::FailedPreconditionError(
      absl::StrCat(host.status().message(), "; see weight_broadcast.host and port"));
}

}  // namespace

struct WeightSenders::Sender {
  std::shared_ptr<const WeightShelf> shelf;
  BroadcastOptions options;
  std::unique_ptr<RendezvousHost> host;
  std::map<int64_t, GroupSeat> groups;  // by id
  std::optional<LooseThread> writer;
};

WeightSenders::WeightSenders(WorkerLink& link, Metrics& metrics)
    : link_(link),
      groups_(metrics.Counter("hone_trainer_weight_groups_total",
                              "Groups of rollout servers that it was to broadcast to.")),
      broadcast_bytes_(metrics.Counter("hone_trainer_weight_broadcast_bytes_total",
                                       "Bytes of finished broadcasts, each counted once.")),
      snapshots_(metrics.Counter("hone_trainer_extra_snapshots_total",
                                 "Snapshots written for a server that a delta could not serve.")) {}

WeightSenders::~WeightSenders() = default;

absl::Status WeightSenders::Add(const RunKey& run, const WeightPublisher& publisher,
                                int32_t tenants) {
  const v1::RunSpec& spec = publisher.spec();
  auto sender = std::make_unique<Sender>();
  sender->shelf = publisher.shelf();
  sender->options = BroadcastOptions::For(spec, publisher.device(), tenants);
  if (Samples(spec) && spec.weight_broadcast().type() == v1::WEIGHT_BROADCAST_TYPE_NCCL) {
    HONE_ASSIGN_OR_RETURN(sender->host, Host(spec.weight_broadcast(), link_));
    const MeetingPoint& where = sender->host->where();
    publisher.shelf()->SetMeetingPoint(where);
    LogInfo("rollout servers meet this trainer at ", where.host, ", port ", where.port);
  }
  const std::lock_guard lock(mutex_);
  senders_[run] = std::move(sender);
  return absl::OkStatus();
}

void WeightSenders::Remove(const RunKey& run) {
  const std::lock_guard lock(mutex_);
  senders_.erase(run);
}

bool WeightSenders::Take(const v1::WorkerCommand& command) {
  if (!command.has_send_weights() && !command.has_leave_weight_group()) return false;
  const std::lock_guard lock(mutex_);
  const auto found = senders_.find(RunKey::Of(command));
  if (found == senders_.end()) return true;
  const auto& [run, sender] = *found;
  if (command.has_leave_weight_group()) {
    sender->groups.erase(command.leave_weight_group().id());
  } else if (command.send_weights().has_group() && sender->host) {
    Broadcast(run, *sender, command.send_weights());
  } else {
    Write(run, *sender, command.send_weights().transfer());
  }
  return true;
}

void WeightSenders::Broadcast(const RunKey& run, Sender& sender, const v1::SendWeights& request) {
  const auto [seat, is_new] = sender.groups.try_emplace(request.group().id(), sender.host->where(),
                                                        request.group(), sender.options);
  if (is_new) groups_.Increment();
  seat->second.Post([&link = link_, &bytes = broadcast_bytes_, run, shelf = sender.shelf,
                     transfer = request.transfer()](const auto& group) {
    Answer(link, run, transfer, [&]() -> absl::StatusOr<v1::PublishedWeights> {
      HONE_RETURN_IF_ERROR(group.status());
      HONE_ASSIGN_OR_RETURN(const LatestWeights latest, shelf->Latest());
      v1::PublishedWeights sent = DescribeWeights(latest.image);
      sent.set_update_bytes((*group)->Send(latest));
      bytes.Increment(static_cast<double>(sent.update_bytes()));
      return sent;
    });
  });
}

void WeightSenders::Write(const RunKey& run, Sender& sender, int64_t transfer) {
  if (!sender.writer) sender.writer.emplace(sender.options.device);
  snapshots_.Increment();
  sender.writer->Post([&link = link_, run, shelf = sender.shelf, transfer](const std::stop_token&) {
    Answer(link, run, transfer, [&] { return shelf->WriteLatest(); });
  });
}

}  // namespace hone
