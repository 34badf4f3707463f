#include "services/rollout/weight_receiver.h"

#include <atomic>

#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/weights/transfer/weight_files.h"

namespace hone {

// Whichever thread claims it has it to itself until it is over. Joining a group cannot always be
// called off, so a broadcast is claimed only afterwards, and until then the engine's thread may.
struct WeightReceiver::Fetch {
  void Run(absl::FunctionRef<absl::StatusOr<int64_t>()> fetch) {
    if (claimed.exchange(true)) return;
    status = Caught([&]() -> absl::Status {
      HONE_ASSIGN_OR_RETURN(bytes, fetch());
      return absl::OkStatus();
    });
    over = true;
    wake();
  }
  void CallOff() {
    Run([] { return absl::CancelledError("the broadcast was called off"); });
  }

  const v1::UpdateWeights request;
  const std::function<void()> wake;
  WeightImage held;
  absl::Status status;
  int64_t bytes = 0;
  std::atomic<bool> claimed = false;
  std::atomic<bool> over = false;
};

WeightReceiver::WeightReceiver(const v1::RunSpec& spec, at::Device device, int32_t tenants,
                               std::function<void()> wake)
    : options_(BroadcastOptions::For(spec, device, tenants)),
      keeps_base_(spec.weight_broadcast().delta()),
      wake_(std::move(wake)) {}

void WeightReceiver::Ask(v1::UpdateWeights update) {
  asked_.push_back(std::move(update));
  StartNext();
}

void WeightReceiver::Leave(int64_t group) {
  if (group < group_) return;
  group_ = group;
  seat_.reset();
  if (fetch_) fetch_->CallOff();
}

std::optional<WeightReceiver::Arrival> WeightReceiver::Next() {
  StartNext();
  if (!fetch_ || !fetch_->over) return std::nullopt;
  const std::shared_ptr<Fetch> fetch = std::move(fetch_);
  held_ = std::move(fetch->held);
  Arrival arrival;
  v1::WeightsUpdated& answer = arrival.answer;
  answer.set_transfer(fetch->request.transfer());
  if (fetch->status.ok()) {
    *answer.mutable_version() = held_.version;
    answer.set_hash(held_.hash);
    answer.set_received_bytes(fetch->bytes);
    arrival.weights = keeps_base_ ? held_ : std::exchange(held_, {});
  } else if (fetch->request.weights().has_snapshot_path()) {
    arrival.fatal = fetch->status;
  } else {
    answer.set_error(fetch->status.message());
    answer.set_needs_snapshot(held_.empty());
  }
  return arrival;
}

void WeightReceiver::StartNext() {
  if (fetch_ || asked_.empty()) return;
  fetch_.reset(new Fetch{std::move(asked_.front()), wake_, std::exchange(held_, {})});
  asked_.pop_front();
  fetch_->request.has_group() ? StartBroadcast() : StartReading();
}

void WeightReceiver::StartBroadcast() {
  const v1::WeightGroup& group = fetch_->request.group();
  if (group.id() > group_) {
    const v1::WeightMeetingPoint& where = fetch_->request.weights().meeting_point();
    seat_.emplace(MeetingPoint{where.host(), where.port()}, group, options_);
    group_ = group.id();
  }
  if (group.id() < group_ || !seat_) return fetch_->CallOff();
  seat_->Post([fetch = fetch_](const auto& joined) {
    fetch->Run([&]() -> absl::StatusOr<int64_t> {
      HONE_RETURN_IF_ERROR(joined.status());
      return (*joined)->Receive(fetch->held);
    });
  });
}

void WeightReceiver::StartReading() {
  if (!reader_) reader_.emplace(options_.device);
  reader_->Post([fetch = fetch_, device = options_.device](const std::stop_token&) {
    const InPhase phase(WorkPhase::kSyncing);
    fetch->Run([&] { return ReadWeights(fetch->request.weights(), device, fetch->held); });
  });
}

}  // namespace hone
