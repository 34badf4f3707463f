// The engine as the HTTP server sees it, through its port.
#include "services/rollout/engine_loop.h"

#include <gmock/gmock.h>

#include <thread>

#include "common/service/mailbox.h"
#include "services/rollout/scorer.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

class EngineLoopTest : public testing::Test {
 protected:
  void Load(ServedWeights weights) {
    const SchedulerLimits limits = {40, 8, 64, /*steps_in_flight=*/2};
    loop_.emplace(
        std::move(weights), EngineOptions{limits}, /*context_tokens=*/100,
        [this] { wakes_.Push(true); }, metrics_);
  }
  void SetUp() override { Load({TinyDecoder(1)}); }

  static ApiRequest Ask() {
    return {.prompt_ids = {3, 1, 4, 1, 5}, .seeds = {1, 2}, .max_tokens = 20};
  }
  std::unique_ptr<ApiCall> Submit(ApiRequest request = Ask()) {
    return loop_->port()->Submit(std::move(request)).value();
  }
  void RunUntilIdle() {
    while (!loop_->idle()) loop_->Step();
  }
  static absl::StatusOr<ApiUpdate> Read(ApiCall& call) { return call.Read(absl::ZeroDuration()); }

  Metrics metrics_;
  Mailbox<bool> wakes_;
  std::optional<EngineLoop> loop_;
};

TEST_F(EngineLoopTest, TokensAndTheirAlternativesAreThoseOfAPlainForwardPass) {
  ApiRequest request = Ask();
  request.top_logprobs = 3;
  request.prompt_logprobs = true;
  const auto plain = Submit();
  const auto call = Submit(request);
  RunUntilIdle();
  const ApiUpdate update = Read(*call).value();
  ASSERT_TRUE(update.done);
  EXPECT_THAT(Read(*plain)->tokens.at(0).top, testing::IsEmpty());

  std::vector<int64_t> ids = {request.prompt_ids[0]};
  std::vector<ScoredToken> all = update.prompt;
  for (const ApiToken& token : update.tokens) {
    if (token.sequence == 1) all.push_back(token);
  }
  ASSERT_EQ(all.size(), 4 + 20);
  EXPECT_EQ(update.tokens.back().finish, Finish::kLength);
  const auto score = [&](int32_t id) {
    std::vector<int64_t> longer = ids;
    longer.push_back(id);
    return ScoreSequence(*loop_->engine().weights().decoder, nullptr, longer).back();
  };
  for (const ScoredToken& token : all) {
    EXPECT_NEAR(token.logprob, score(token.id), 10 * Tolerance());
    ASSERT_EQ(token.top.size(), 3);
    EXPECT_GE(token.top[0].logprob + 1e-5, std::max(token.logprob, token.top[1].logprob));
    for (const auto& [id, logprob] : token.top) EXPECT_NEAR(logprob, score(id), 10 * Tolerance());
    ids.push_back(token.id);
  }
}

TEST_F(EngineLoopTest, EndingASequenceOrDroppingACallFreesIt) {
  auto dropped = Submit();
  const auto call = Submit();
  Submit();  // dropped before the loop has seen it
  for (int step = 0; step < 3; ++step) loop_->Step();
  dropped.reset();
  call->End(0);
  RunUntilIdle();
  const ApiUpdate update = Read(*call).value();
  EXPECT_TRUE(update.done);
  EXPECT_THAT(update.tokens, testing::Each(testing::Field(&ApiToken::sequence, 1)));
  EXPECT_EQ(update.tokens.size(), 20);
  EXPECT_LT(metrics_.Counter("hone_rollout_sampled_tokens_total", "Tokens sampled.").Value(), 35);
  EXPECT_EQ(loop_->engine().scheduler().used_share(), 0);
}

TEST_F(EngineLoopTest, BadCallsFailAloneAndTheQueueIsBounded) {
  std::vector<ApiRequest> bad(8, Ask());
  bad[0].prompt_ids = {};
  bad[1].prompt_ids = {50};
  bad[2].max_tokens = std::numeric_limits<int32_t>::max();
  bad[3].seeds = {};
  bad[4].temperature = NAN;
  bad[5].top_p = NAN;
  bad[6].top_k = -2;
  bad[7].top_logprobs = 21;
  for (const ApiRequest& request : bad) {
    EXPECT_TRUE(absl::IsInvalidArgument(loop_->port()->Submit(request).status()));
  }
  std::vector<std::unique_ptr<ApiCall>> calls;
  for (int i = 0; i < kMostApiSequences / 2; ++i) calls.push_back(Submit());
  EXPECT_TRUE(absl::IsResourceExhausted(loop_->port()->Submit(Ask()).status()));
  calls.clear();

  ApiRequest cold = Ask();
  cold.temperature = 1e-42;
  const auto call = Submit(cold);
  RunUntilIdle();
  EXPECT_TRUE(Read(*call).value().done);
}

TEST_F(EngineLoopTest, BrokenWeightsAndAStoppedEngineFailTheCall) {
  Load({Decoder::Load(TinyConfig(), {TestBackend(), LargeRandomWeights(1, NAN)}).value()});
  ApiRequest request = Ask();
  request.top_p = 0.5;
  const auto broken = Submit(request);
  RunUntilIdle();
  EXPECT_TRUE(absl::IsInternal(Read(*broken).status()));

  const auto open = Submit();
  const std::shared_ptr<ApiPort> port = loop_->port();
  loop_.reset();
  EXPECT_TRUE(absl::IsUnavailable(Read(*open).status()));
  EXPECT_TRUE(absl::IsUnavailable(port->Submit(Ask()).status()));
}

TEST_F(EngineLoopTest, CallsFromManyThreadsWakeTheLoop) {
  std::atomic<int> left = 6;
  std::vector<std::jthread> clients;
  for (int client = 0; client < 6; ++client) {
    clients.emplace_back([&] {
      for (int round = 0; round < 3; ++round) {
        const auto call = Submit();
        size_t tokens = 0;
        for (ApiUpdate update; !update.done; tokens += update.tokens.size()) {
          update = call->Read(absl::InfiniteDuration()).value();
        }
        EXPECT_EQ(tokens, 40);
      }
      --left;
      wakes_.Push(true);
    });
  }
  while (left > 0) {
    ASSERT_TRUE(wakes_.Pop(absl::Minutes(1)));
    RunUntilIdle();
  }
}

}  // namespace
}  // namespace hone
