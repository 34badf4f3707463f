// With the errors that a GPU throws. test_trainer_service.py runs a CPU out of memory.
#include "services/trainer/micro_batcher.h"

#include <c10/util/Exception.h>
#include <gmock/gmock.h>

#include "common/service/run_guard.h"

namespace hone {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class MicroBatcherTest : public testing::Test {
 protected:
  MicroBatcherTest() {
    for (int i = 0; i < 8; ++i) {  // of 10 rows each
      v1::Segment& segment = *forest_.add_segments();
      segment.mutable_token_ids()->Resize(11, 1);
      segment.add_ce_weights(0);
      segment.mutable_ce_weights()->Resize(11, 1);
    }
  }

  absl::Status RunWithRoomFor(size_t rows) {
    return batcher_.Run(forest_, [rows](const DealtBatch& batch) {
      TORCH_CHECK_WITH(OutOfMemoryError, batch.all.front().tokens.size() <= rows,
                       "CUDA out of memory");
      return absl::OkStatus();
    });
  }

  v1::RunSpec spec_;
  v1::TokenForest forest_;
  std::vector<int64_t> retries_;
  MicroBatcher batcher_{spec_, /*vocab=*/2, /*tokens=*/32768, /*ranks=*/{},
                        [this](int64_t tokens) { retries_.push_back(tokens); }};
};

TEST_F(MicroBatcherTest, HalvesWhatFailedAndKeepsTheSize) {
  EXPECT_TRUE(RunWithRoomFor(25).ok());
  EXPECT_TRUE(RunWithRoomFor(25).ok());
  EXPECT_THAT(retries_, ElementsAre(40, 20));
}

TEST_F(MicroBatcherTest, NeverTriesOneCutTwice) {
  EXPECT_THAT(RunWithRoomFor(9).message(), HasSubstr("of up to 10 tokens"));
  EXPECT_THAT(retries_, ElementsAre(40, 20, 10));
}

TEST_F(MicroBatcherTest, OtherErrorsEndTheRunAndTheDevicesEndTheProcess) {
  const auto fail_with = [&](const char* message) {
    return GuardRun([&] {
      return batcher_.Run(forest_, [&](const DealtBatch& batch) {
        TORCH_CHECK(batch.all.empty(), message);
        return absl::OkStatus();
      });
    });
  };
  EXPECT_EQ(fail_with("shapes differ").message(), "shapes differ");
  EXPECT_THROW(fail_with("CUDA error: an illegal memory access").IgnoreError(), c10::Error);
  EXPECT_TRUE(retries_.empty());
}

}  // namespace
}  // namespace hone
