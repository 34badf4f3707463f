#include "common/weights/worker_host.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "common/base/files.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

using std::chrono_literals::operator""ms;

constexpr char kConfig[] = R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64,
  "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 50, "rope_theta": 10000})";

class WorkerHostTest : public testing::Test {
 protected:
  WorkerHostTest() {
    EXPECT_TRUE(WriteFileAtomically(folder_.path() / "config.json", kConfig).ok());
    spec_.set_device(v1::DEVICE_CPU);
    spec_.mutable_model()->set_name(folder_.path());
    spec_.mutable_model()->mutable_debug()->set_random_init(true);
    spec_.mutable_model()->mutable_lora();
  }

  absl::StatusOr<std::shared_ptr<Tenancy>> Admit(WorkerHost& host, const std::string& run,
                                                 int32_t tenants = 1, int64_t attempt = 1) const {
    v1::WorkerCommand load;
    load.set_run_id(run);
    load.set_attempt(attempt);
    *load.mutable_load_run()->mutable_spec() = spec_;
    load.mutable_load_run()->set_tenants(tenants);
    return host.Admit(load, OpenBaseModel(spec_).value());
  }

  // Loads and unloads a run.
  std::weak_ptr<const Decoder> BaseOfARun(WorkerHost& host) const {
    const auto tenancy = Admit(host, "a").value();
    return host.Frozen(OpenBaseModel(spec_).value()).value();
  }

  ScratchFolder folder_;
  v1::RunSpec spec_;
};

TEST_F(WorkerHostTest, TheBaseStaysForTheNextRunUnlessThatWouldLoadAnother) {
  WorkerHost host(/*colocated=*/false);
  std::weak_ptr<const Decoder> base = BaseOfARun(host);
  spec_.mutable_model()->mutable_lora()->set_rank(3);
  const auto again = BaseOfARun(host);
  ASSERT_FALSE(base.expired());
  EXPECT_EQ(again.lock(), base.lock());

  const std::function<void()> changes[] = {
      [&] { spec_.set_seed(7); },
      [&] { spec_.mutable_model()->mutable_debug()->set_num_layers(1); },
      [&] { spec_.mutable_model()->set_quantization(v1::QUANTIZATION_NF4); },
      [&] { spec_.mutable_model()->clear_quantization(); },
      [&] { EXPECT_TRUE(WriteFileAtomically(folder_.path() / "model.safetensors", "").ok()); },
      [&] { spec_.mutable_model()->clear_lora(); }};
  for (const auto& change : changes) {
    ASSERT_FALSE(base.expired());
    change();
    EXPECT_TRUE(Admit(host, "b").ok());
    EXPECT_TRUE(base.expired());
    base = BaseOfARun(host);
  }
  EXPECT_TRUE(base.expired());
}

TEST_F(WorkerHostTest, ServicesShareATenancyAndEachAttemptHasItsOwnWeights) {
  WorkerHost host(/*colocated=*/true);
  auto trainers = Admit(host, "a", 3).value();
  trainers->in_process->Put(1, {{"x", at::ones({1})}});
  const auto samplers = Admit(host, "a", 3).value();
  EXPECT_EQ(trainers, samplers);
  trainers.reset();
  EXPECT_FALSE(Admit(host, "b", 3).value()->in_process->Take(1).ok());
  EXPECT_FALSE(Admit(host, "a", 3, /*attempt=*/2).value()->in_process->Take(1).ok());
  EXPECT_TRUE(samplers->in_process->Take(1).ok());
}

TEST_F(WorkerHostTest, ARunWaitsForOneInItsWayButNotForEver) {
  WorkerHost impatient(/*colocated=*/true, absl::Milliseconds(10));
  const auto stays = Admit(impatient, "old", 2).value();
  ASSERT_TRUE(WriteFileAtomically(folder_.path() / "model.safetensors", "").ok());
  EXPECT_THAT(Admit(impatient, "new", 2).status().message(), testing::HasSubstr("have changed"));
  spec_.set_seed(7);
  EXPECT_THAT(Admit(impatient, "new", 2).status().message(), testing::HasSubstr("holds run old"));

  WorkerHost host(/*colocated=*/true);
  auto leaves = Admit(host, "old").value();
  auto next = std::async(std::launch::async, [&] { return Admit(host, "new").status(); });
  EXPECT_EQ(next.wait_for(50ms), std::future_status::timeout);
  leaves.reset();
  EXPECT_TRUE(next.get().ok());
}

TEST_F(WorkerHostTest, AServiceThatLagsDoesNotWaitForTheRunAfterItsOwn) {
  WorkerHost host(/*colocated=*/true, absl::Hours(1));
  ASSERT_TRUE(Admit(host, "cancelled").ok());
  const auto next = Admit(host, "next").value();
  EXPECT_TRUE(absl::IsUnavailable(Admit(host, "cancelled").status()));
}

TEST(DeviceTurnsTest, NeitherServiceStarvesThoughBothAlwaysHaveWork) {
  DeviceTurns turns;
  turns.SetRuns(3);
  std::string order;  // the turn guards it
  std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const auto turn = turns.TakeToTrain();
      order += 't';
      std::this_thread::sleep_for(1ms);
    }
  });
  for (int round = 0; round < 10; ++round) {
    const auto turn = turns.TakeToSample();
    order += 's';
    while (!turns.SamplerIsOverdue()) std::this_thread::sleep_for(1ms);
  }
  trainer = {};
  EXPECT_THAT(order, testing::Not(testing::HasSubstr("ss")));
  EXPECT_THAT(order, testing::HasSubstr("sttts"));
}

}  // namespace
}  // namespace hone
