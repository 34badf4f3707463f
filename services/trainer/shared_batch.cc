#include "services/trainer/shared_batch.h"

#include "common/base/status.h"
#include "common/transport/batch_transport.h"

namespace hone {

absl::StatusOr<v1::Batch> ShareBatch(const v1::BatchDelivery& delivery, Communicator& ranks) {
  if (ranks.size() == 1) return ReceiveBatch(delivery);
  const bool leads = ranks.rank() == 0;
  v1::Batch batch;
  if (leads) {
    HONE_ASSIGN_OR_RETURN(batch, ReceiveBatch(delivery));
  }
  const at::Tensor count = at::full({1}, static_cast<int64_t>(batch.ByteSizeLong()), at::kLong);
  ranks.Broadcast(count, /*root=*/0).Await();
  const int size = count.item<int>();
  const at::Tensor bytes = at::empty({size}, at::kByte);
  if (leads) batch.SerializeWithCachedSizesToArray(bytes.data_ptr<uint8_t>());
  ranks.Broadcast(bytes, /*root=*/0).Await();
  if (leads || batch.ParseFromArray(bytes.data_ptr(), size)) return batch;
  return absl::DataLossError("the batch that rank 0 passed on is damaged");
}

}  // namespace hone
