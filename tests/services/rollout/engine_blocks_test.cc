// Sampling with recurrent layers, experts and latent attention gives what the trainer computes.
#include <gmock/gmock.h>

#include <map>
#include <random>

#include "common/kernels/reference/reference_kernels.h"
#include "services/rollout/engine.h"
#include "services/rollout/scorer.h"
#include "services/trainer/batch_routing.h"
#include "tests/support/block_configs.h"

namespace hone {
namespace {

constexpr int kPromptTokens = 21;

struct Played {
  TenantId tenant = 0;
  int turns = 0;
  std::vector<int64_t> ids;
  std::vector<int64_t> places;  // of the sampled ids, among the scored ones
  std::vector<float> logprobs;
  std::string experts;
};

// Three groups for each tenant, of three turns. Some turns follow with no token between.
class Games {
 public:
  Games(Engine& engine, int tenants, bool experts, int seed) : engine_(engine), random_(seed) {
    for (int64_t id = 0; id < 3 * tenants; ++id) {
      v1::StartGroup request;
      request.set_group_id(id);
      for (int i = 0; i < kPromptTokens; ++i) request.add_prompt_ids(Token());
      for (int i = 0; i < 3; ++i) {
        request.add_seeds(random_());
        played[{id, i}] = {
            id % tenants, 0, {request.prompt_ids().begin(), request.prompt_ids().end()}};
      }
      for (int stop = 0; stop < 5; ++stop) request.add_stop_token_ids(stop);
      request.set_max_tokens(12);
      request.set_temperature(1);
      request.set_has_turns(true);
      request.set_returns_experts(experts);
      EXPECT_TRUE(engine.Start(request, {Owner::kRun, id % tenants}).ok());
    }
    while (!engine.scheduler().idle()) {
      for (const auto& [tenant, run] : engine.Step().runs) {
        for (const v1::TurnFinished& turn : run.turns) Answer(turn);
      }
    }
  }

  std::map<std::pair<int64_t, int32_t>, Played> played;

 private:
  int32_t Token() { return static_cast<int32_t>(random_() % 50); }

  void Answer(const v1::TurnFinished& turn) {
    Played& own = played.at({turn.group_id(), turn.sequence()});
    own.experts += turn.prompt_experts() + turn.trajectory().experts();
    for (int i = 0; i < turn.trajectory().token_ids_size(); ++i) {
      own.places.push_back(std::ssize(own.ids) - 1);
      own.ids.push_back(turn.trajectory().token_ids(i));
      own.logprobs.push_back(turn.trajectory().logprobs(i));
    }
    const Client client = {Owner::kRun, own.tenant};
    if (++own.turns == 3) return engine_.End(turn.group_id(), turn.sequence(), client);
    v1::ExtendSequence extend;
    extend.set_group_id(turn.group_id());
    extend.set_sequence(turn.sequence());
    extend.set_max_tokens(12);
    for (auto count = random_() % 5; count > 0; --count)
      extend.add_token_ids(own.ids.emplace_back(Token()));
    EXPECT_TRUE(engine_.Extend(extend, client).ok());
  }

  Engine& engine_;
  std::mt19937 random_;
};

// The experts of each of its tokens but the last, in the trainer.
Tensor TrainersExperts(const Decoder& decoder, const Adapter* adapter, const Played& played,
                       bool replays) {
  v1::TokenForest forest;
  v1::Segment& segment = *forest.add_segments();
  segment.mutable_token_ids()->Assign(played.ids.begin(), played.ids.end());
  segment.add_ce_weights(0);
  segment.mutable_ce_weights()->Resize(segment.token_ids_size(), 1);
  segment.set_experts(played.experts);
  const MicroBatch micro = PackBatch(forest, INT32_MAX, decoder.config().vocab).value().front();
  Pass pass = decoder.BeginPass(micro.tokens, micro.positions, adapter);
  decoder.PlanPacked(micro.segments, pass);
  const Tensor replayed =
      ReplayedExperts(forest, micro, decoder.config()).to(decoder.backend().device);
  if (replays) pass.routing.replayed = replayed;
  pass.routing.chosen = at::empty_like(replayed);
  decoder.Infer(pass);
  return pass.routing.chosen.cpu();
}

// The tokens and layers at which those are another set than the rollout's.
int64_t Disagreements(const Tensor& trainers, Played played) {
  EXPECT_EQ(played.experts.size(), 2 * trainers.numel());
  played.experts.resize(2 * trainers.numel());
  const Tensor rollouts = at::from_blob(played.experts.data(), trainers.sizes(), at::kShort);
  return std::get<0>(trainers.sort())
      .ne(std::get<0>(rollouts.sort()))
      .any(-1)
      .sum()
      .item<int64_t>();
}

SchedulerLimits Limits(const ModelConfig& config, int32_t pages, int32_t states, int32_t running,
                       int32_t in_flight) {
  return {.pages = pages,
          .running_sequences = running,
          .prefill_tokens = 90,
          .steps_in_flight = in_flight,
          .states = config.recurrent ? states : 0};
}

void ExpectTheTrainersResults(const ModelConfig& config, const SchedulerLimits& limits, int tenants,
                              int seed) {
  const std::shared_ptr<const Decoder> decoder = DecoderOf(config, 1);
  Engine engine({decoder, AdapterOf(config, 2)}, {limits});
  for (int tenant = 1; tenant < tenants; ++tenant) {
    engine.AddTenant({decoder, tenant == 1 ? nullptr : AdapterOf(config, 3)}, limits.pages,
                     /*shortest_completion=*/0, limits.states);
  }
  const Games games(engine, tenants, config.experts.has_value(), seed);
  for (const auto& [key, played] : games.played) {
    ASSERT_EQ(played.turns, 3);
    const Adapter* adapter = engine.weights(played.tenant).adapter.get();
    if (decoder->backend().dtype != at::kFloat && config.experts)
      continue;  // rounding changes choices
    const Tensor scored = at::tensor(ScoreSequence(*decoder, adapter, played.ids));
    EXPECT_TRUE(Close(at::tensor(played.logprobs), scored.take(at::tensor(played.places))));
    if (config.experts) {
      EXPECT_EQ(
          Disagreements(TrainersExperts(*decoder, adapter, played, /*replays=*/false), played), 0);
    }
  }
  EXPECT_EQ(engine.scheduler().used_share(), 0);
}

TEST(EngineBlocksTest, TurnsPreemptionAndTenantsChangeNothing) {
  int seed = 0;
  for (const ModelConfig& config : {RecurrentTinyConfig(), WithExperts(RecurrentTinyConfig()),
                                    WithExperts(LatentTinyConfig())}) {
    for (const int32_t in_flight : {1, 2}) {
      SCOPED_TRACE(seed);
      ExpectTheTrainersResults(config, Limits(config, 200, 50, 64, in_flight), /*tenants=*/1,
                               seed++);
      ExpectTheTrainersResults(config, Limits(config, 7, 50, 64, in_flight), /*tenants=*/1, seed++);
      ExpectTheTrainersResults(config, Limits(config, 200, in_flight + 1, 64, in_flight),
                               /*tenants=*/1, seed++);
      ExpectTheTrainersResults(config, Limits(config, 30, 5, 5, in_flight), /*tenants=*/3, seed++);
    }
  }
}

TEST(EngineBlocksTest, InBf16OnlyReplayGivesTheTrainerTheRolloutsExperts) {
  static const ReferenceKernels kAnyType;
  const Backend backend =
      TestBackend().device.is_cpu() ? Backend{at::kCPU, at::kBFloat16, &kAnyType} : TestBackend();
  const ModelConfig config = WithExperts(RecurrentTinyConfig());
  const std::shared_ptr<const Decoder> decoder = DecoderOf(config, 1, backend);
  Engine engine({decoder}, {Limits(config, 12, 50, 64, /*in_flight=*/2)});
  std::array<int64_t, 2> disagreements = {};
  const Games games(engine, /*tenants=*/1, /*experts=*/true, /*seed=*/0);
  for (const auto& [key, played] : games.played) {
    for (const bool replays : {false, true}) {
      disagreements[replays] +=
          Disagreements(TrainersExperts(*decoder, nullptr, played, replays), played);
    }
  }
  EXPECT_GT(disagreements[false], 0);
  EXPECT_EQ(disagreements[true], 0);
}

}  // namespace
}  // namespace hone
