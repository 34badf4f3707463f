#include "common/transport/batch_transport.h"

#include <string>

#include "common/base/files.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr int kBatchFormatVersion = 1;
// Under gRPC's limit of 1 GiB a message, with room for the command around the batch.
constexpr size_t kMaxBatchBytes = size_t{1000} << 20;

absl::Status CheckSegment(const v1::Segment& segment, int index) {
  if (segment.parent() < -1 || segment.parent() >= index) {
    return absl::DataLossError(absl::StrCat("segment ", index, " does not follow its parent"));
  }
  const int trained = segment.logprobs_size();
  if ((trained != 0 && trained != segment.token_ids_size()) ||
      segment.advantages_size() != trained || segment.rl_weights_size() != trained ||
      (!segment.ce_weights().empty() && segment.ce_weights_size() != segment.token_ids_size())) {
    return absl::DataLossError(absl::StrCat("segment ", index, " has streams of unequal length"));
  }
  return absl::OkStatus();
}

absl::Status CheckBatch(const v1::Batch& batch) {
  if (batch.format_version() != kBatchFormatVersion) {
    return absl::DataLossError(absl::StrCat("it has format ", batch.format_version(),
                                            ", and this build reads format ", kBatchFormatVersion));
  }
  for (int i = 0; i < batch.tokens().segments_size(); ++i) {
    HONE_RETURN_IF_ERROR(CheckSegment(batch.tokens().segments(i), i));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::BatchDelivery> ShipBatch(v1::Batch batch, v1::RolloutTransportType transport,
                                            const std::filesystem::path& folder) {
  batch.set_format_version(kBatchFormatVersion);
  if (const size_t bytes = batch.ByteSizeLong(); bytes > kMaxBatchBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the batch of step ", batch.step(), " takes ", bytes >> 20, " MiB, and the limit is ",
        kMaxBatchBytes >> 20, "; lower batch_size or rollout.prompts_per_step"));
  }
  v1::BatchDelivery delivery;
  if (transport == v1::ROLLOUT_TRANSPORT_TYPE_GRPC) {
    *delivery.mutable_batch() = std::move(batch);
    return delivery;
  }
  const std::filesystem::path path = folder / absl::StrCat("step_", batch.step(), ".binpb");
  HONE_RETURN_IF_ERROR(MakeFolders(folder));
  HONE_RETURN_IF_ERROR(WriteFileAtomically(path, batch.SerializeAsString()));
  delivery.set_path(std::filesystem::absolute(path).string());
  return delivery;
}

absl::StatusOr<v1::Batch> ReceiveBatch(const v1::BatchDelivery& delivery) {
  if (!delivery.has_path()) {
    HONE_RETURN_IF_ERROR(WithContext(CheckBatch(delivery.batch()), "cannot use the batch"));
    return delivery.batch();
  }
  const absl::StatusOr<std::string> bytes = ReadFile(delivery.path());
  if (!bytes.ok()) {
    return absl::DataLossError(absl::StrCat(
        bytes.status().message(), "; without a shared folder, set rollout_transport.type to grpc"));
  }
  v1::Batch batch;
  if (!batch.ParseFromString(*bytes) || !batch.has_tokens()) {
    return absl::DataLossError(absl::StrCat(delivery.path(), " is not a whole batch"));
  }
  HONE_RETURN_IF_ERROR(
      WithContext(CheckBatch(batch), absl::StrCat("cannot use ", delivery.path())));
  return batch;
}

}  // namespace hone
