#include "common/transport/batch_transport.h"

#include <random>

#include "gmock/gmock.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

using testing::HasSubstr;

v1::Batch RandomBatch(std::mt19937& random, int segments) {
  v1::Batch batch;
  batch.set_step(1 + random() % 100);
  batch.mutable_tokens()->set_temperature(0.7F);
  for (int i = 0; i < segments; ++i) {
    v1::Segment& segment = *batch.mutable_tokens()->add_segments();
    segment.set_parent(static_cast<int>(random() % (i + 1)) - 1);
    for (int tokens = 1 + random() % 20; tokens > 0; --tokens) {
      segment.add_token_ids(random() % 150'000);
      segment.add_logprobs(-std::exponential_distribution<float>()(random));
      segment.add_advantages(std::normal_distribution<float>()(random));
      segment.add_rl_weights(random() % 2);
    }
  }
  return batch;
}

TEST(BatchTransport, BothTransportsDeliverTheSameBytes) {
  const ScratchFolder folder;
  std::mt19937 random(1);
  for (int segments = 0; segments < 12; ++segments) {
    const v1::Batch batch = RandomBatch(random, segments);
    for (const auto type :
         {v1::ROLLOUT_TRANSPORT_TYPE_FILESYSTEM, v1::ROLLOUT_TRANSPORT_TYPE_GRPC}) {
      const v1::BatchDelivery delivery = ShipBatch(batch, type, folder.path() / "new").value();
      EXPECT_EQ(delivery.has_path(), type == v1::ROLLOUT_TRANSPORT_TYPE_FILESYSTEM);
      v1::Batch received = ReceiveBatch(delivery).value();
      received.clear_format_version();
      EXPECT_EQ(received.SerializeAsString(), batch.SerializeAsString());
    }
  }
}

TEST(BatchTransport, RefusesAFileCutAnywhereOrMissing) {
  const ScratchFolder folder;
  std::mt19937 random(2);
  const v1::BatchDelivery delivery =
      ShipBatch(RandomBatch(random, 2), v1::ROLLOUT_TRANSPORT_TYPE_FILESYSTEM, folder.path())
          .value();
  for (auto size = std::filesystem::file_size(delivery.path()); size-- > 0;) {
    std::filesystem::resize_file(delivery.path(), size);
    EXPECT_THAT(ReceiveBatch(delivery).status().message(), HasSubstr(delivery.path())) << size;
  }
  std::filesystem::remove(delivery.path());
  EXPECT_THAT(ReceiveBatch(delivery).status().message(), HasSubstr("rollout_transport.type"));
}

TEST(BatchTransport, RefusesAnotherFormatAndABrokenForest) {
  std::mt19937 random(3);
  const v1::BatchDelivery good =
      ShipBatch(RandomBatch(random, 2), v1::ROLLOUT_TRANSPORT_TYPE_GRPC, {}).value();
  v1::BatchDelivery bad = good;
  bad.mutable_batch()->set_format_version(2);
  EXPECT_THAT(ReceiveBatch(bad).status().message(), HasSubstr("format 2"));
  bad = good;
  bad.mutable_batch()->mutable_tokens()->mutable_segments(1)->set_parent(1);
  EXPECT_THAT(ReceiveBatch(bad).status().message(), HasSubstr("parent"));
  bad = good;
  bad.mutable_batch()->mutable_tokens()->mutable_segments(1)->add_advantages(1);
  EXPECT_THAT(ReceiveBatch(bad).status().message(), HasSubstr("unequal length"));
}

}  // namespace
}  // namespace hone
