#include "services/rollout/engine.h"

#include <gmock/gmock.h>

#include <map>

#include "services/rollout/scorer.h"
#include "services/rollout/weight_updates.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

constexpr float kTemperature = 0.6;
constexpr EngineOptions kRoomy = {{.pages = 200, .running_sequences = 64, .prefill_tokens = 512}};
constexpr EngineOptions kTight = {{.pages = 9, .running_sequences = 64, .prefill_tokens = 512}};

EngineOptions Ahead(EngineOptions options, bool graphs = true) {
  options.limits.steps_in_flight = 2;
  options.graphs = graphs;
  return options;
}

using Results = std::map<int64_t, v1::GroupFinished>;

v1::StartGroup Request(int64_t id) {
  v1::StartGroup request;
  request.set_group_id(id);
  for (int i = 0; i < 5 + 14 * id; ++i)
    request.add_prompt_ids(static_cast<int32_t>((7 * i + id) % 50));
  for (int i = 0; i < 4; ++i) request.add_seeds(10 * id + i);
  request.set_max_tokens(40);
  request.set_temperature(kTemperature);
  return request;
}

Results RunToEnd(Engine& engine) {
  Results results;
  while (!engine.scheduler().idle()) {
    Engine::StepResult step = engine.Step();
    for (const v1::GroupFinished& group : step.runs[0].finished) results[group.group_id()] = group;
  }
  return results;
}

Results SampleThreeGroups(Engine& engine) {
  for (int64_t id = 0; id < 3; ++id) EXPECT_TRUE(engine.Start(Request(id)).ok());
  return RunToEnd(engine);
}

testing::AssertionResult HasTheLogProbsOf(const ServedWeights& weights,
                                          const v1::GroupFinished& group) {
  const v1::StartGroup request = Request(group.group_id());
  for (const v1::Trajectory& trajectory : group.trajectories()) {
    std::vector<int64_t> ids(request.prompt_ids().begin(), request.prompt_ids().end());
    ids.insert(ids.end(), trajectory.token_ids().begin(), trajectory.token_ids().end());
    const Tensor scored =
        at::tensor(ScoreSequence(*weights.decoder, weights.adapter.get(), ids, kTemperature));
    const Tensor sampled =
        at::tensor(std::vector(trajectory.logprobs().begin(), trajectory.logprobs().end()));
    auto close = Close(sampled, scored.slice(0, request.prompt_ids_size() - 1));
    if (!close) return close;
  }
  return testing::AssertionSuccess();
}

TEST(EngineTest, LogProbsAreThoseOfAPlainForwardPassWithOrWithoutPreemption) {
  for (const EngineOptions& options :
       {kRoomy, kTight, Ahead(kRoomy), Ahead(kTight), Ahead(kRoomy, /*graphs=*/false)}) {
    Engine engine({TinyDecoder(1), TinyAdapter(2)}, options);
    const Results results = SampleThreeGroups(engine);
    ASSERT_EQ(results.size(), 3);
    for (const auto& [id, group] : results) EXPECT_TRUE(HasTheLogProbsOf(engine.weights(), group));
    EXPECT_EQ(engine.scheduler().preemptions() > 0, options.limits.pages == kTight.limits.pages);
  }
}

struct Episode {
  std::vector<int64_t> ids;
  std::vector<int64_t> places;  // of the sampled ids, among the scored ones
  std::vector<float> logprobs;
  int turns = 0;
};

// Three turns each. Returns the tokens prefilled.
int64_t PlayEpisodes(Engine& engine, std::map<std::pair<int64_t, int32_t>, Episode>& episodes) {
  for (int64_t id = 0; id < 3; ++id) {
    v1::StartGroup request = Request(id);
    request.set_has_turns(true);
    request.set_max_tokens(12);
    for (int32_t stop = 0; stop < 6; ++stop) request.add_stop_token_ids(stop);
    for (int32_t i = 0; i < 4; ++i) {
      episodes[{id, i}].ids.assign(request.prompt_ids().begin(), request.prompt_ids().end());
    }
    EXPECT_TRUE(engine.Start(request).ok());
  }
  int64_t prefilled = 0;
  while (!engine.scheduler().idle()) {
    Engine::StepResult step = engine.Step();
    prefilled += step.prefilled_tokens;
    for (const v1::TurnFinished& turn : step.runs[0].turns) {
      Episode& episode = episodes.at({turn.group_id(), turn.sequence()});
      for (int i = 0; i < turn.trajectory().token_ids_size(); ++i) {
        episode.places.push_back(std::ssize(episode.ids) - 1);
        episode.ids.push_back(turn.trajectory().token_ids(i));
        episode.logprobs.push_back(turn.trajectory().logprobs(i));
      }
      if (++episode.turns == 3) {
        engine.End(turn.group_id(), turn.sequence());
        continue;
      }
      v1::ExtendSequence more;
      more.set_group_id(turn.group_id());
      more.set_sequence(turn.sequence());
      more.set_max_tokens(12);
      for (int32_t i = 0; i < 19; ++i) more.add_token_ids(episode.ids.emplace_back(2 * i));
      EXPECT_TRUE(engine.Extend(more).ok());
    }
  }
  return prefilled;
}

TEST(EngineTest, LaterTurnsReuseTheKvAndHaveTheLogProbsOfTheWholeSequence) {
  for (const EngineOptions& options : {kRoomy, kTight, Ahead(kRoomy), Ahead(kTight)}) {
    Engine engine({TinyDecoder(1), TinyAdapter(2)}, options);
    std::map<std::pair<int64_t, int32_t>, Episode> episodes;
    const int64_t prefilled = PlayEpisodes(engine, episodes);
    for (const auto& [key, episode] : episodes) {
      ASSERT_EQ(episode.turns, 3);
      const Tensor scored = at::tensor(ScoreSequence(
          *engine.weights().decoder, engine.weights().adapter.get(), episode.ids, kTemperature));
      EXPECT_TRUE(
          Close(at::tensor(episode.logprobs), scored.index_select(0, at::tensor(episode.places))));
    }
    const int64_t once = (5 + 19 + 33) + 12 * 2 * (1 + 19);
    EXPECT_EQ(prefilled == once, options.limits.pages == kRoomy.limits.pages) << prefilled;
    EXPECT_EQ(engine.scheduler().used_share(), 0);
  }
}

TEST(EngineTest, ANarrowDrawKeepsWholeLogProbsAndLeavesOtherRowsAlone) {
  Engine engine({TinyDecoder(1)}, Ahead(kRoomy));
  v1::StartGroup narrow = Request(0);
  narrow.set_top_k(1);
  ASSERT_TRUE(engine.Start(narrow).ok());
  ASSERT_TRUE(engine.Start(Request(1)).ok());
  const Results results = RunToEnd(engine);
  for (const auto& [id, group] : results) {
    EXPECT_TRUE(HasTheLogProbsOf(engine.weights(), group));
    EXPECT_EQ(
        std::ranges::equal(group.trajectories(0).token_ids(), group.trajectories(1).token_ids()),
        id == 0);
  }
}

TEST(EngineTest, ASeedGivesTheSameSampleInAnyBatch) {
  if (!TestBackend().device.is_cpu())
    GTEST_SKIP() << "in bf16 the batch's shape changes the rounding";
  Engine roomy({TinyDecoder(1)}, kRoomy);
  Engine tight({TinyDecoder(1)}, Ahead(kTight));
  const Results expected = SampleThreeGroups(roomy);
  for (const auto& [id, group] : SampleThreeGroups(tight)) {
    for (int i = 0; i < 4; ++i) {
      const auto& ids = group.trajectories(i).token_ids();
      EXPECT_THAT(ids, testing::ElementsAreArray(expected.at(id).trajectories(i).token_ids()));
      EXPECT_FALSE(std::ranges::equal(ids, group.trajectories((i + 1) % 4).token_ids()));
    }
  }
}

TEST(EngineTest, AnUpdateDropsNoSequenceAndLeavesNoOldKvToNewGroups) {
  const auto decoder = TinyDecoder(1);
  Engine engine({decoder, TinyAdapter(2)}, kRoomy);
  ASSERT_TRUE(engine.Start(Request(2)).ok());
  for (int step = 0; step < 10; ++step) engine.Step();
  ServedWeights next = {decoder, TinyAdapter(3)};
  next.version.set_step(1);
  engine.Serve(next);

  const v1::GroupFinished across = RunToEnd(engine).at(2);
  for (const v1::Trajectory& trajectory : across.trajectories()) {
    ASSERT_EQ(trajectory.versions_size(), 2);
    EXPECT_EQ(trajectory.versions(0).tokens(), 10);
    EXPECT_EQ(trajectory.versions(1).tokens(), 30);
  }
  EXPECT_FALSE(HasTheLogProbsOf(next, across));
  ASSERT_TRUE(engine.Start(Request(2)).ok());
  EXPECT_TRUE(HasTheLogProbsOf(next, RunToEnd(engine).at(2)));
}

TEST(EngineTest, EachPublishedAdapterIsServedAsIfLoadedAfresh) {
  const auto decoder = TinyDecoder(1);
  BaseModel base = {
      .config = TinyConfig(), .backend = TestBackend(), .lora = {{.rank = 8, .alpha = 4}}};
  for (const auto& [module, shape] : Projections(base.config)) base.lora->adapted.insert(module);
  WeightUpdates updates(base, decoder);
  Engine engine({decoder}, Ahead(kRoomy));
  for (const uint64_t seed : {2, 3, 4}) {
    engine.Serve(updates.Load(LargeRandomWeights(seed), {}).value());
    const TensorSource broken = [&](const std::string& name, at::IntArrayRef shape) {
      return name.ends_with("1.self_attn.v_proj.lora_B.weight")
                 ? absl::DataLossError("cut short")
                 : LargeRandomWeights(9)(name, shape);
    };
    EXPECT_FALSE(updates.Load(broken, {}).ok());
    for (const auto& [id, group] : SampleThreeGroups(engine)) {
      EXPECT_TRUE(HasTheLogProbsOf({decoder, TinyAdapter(seed)}, group));
    }
  }
}

TEST(EngineTest, NamesBrokenWeightsAndForeignTokens) {
  const WeightLoader loader = {TestBackend(), LargeRandomWeights(1, NAN)};
  Engine engine({Decoder::Load(TinyConfig(), loader).value()}, kRoomy);
  v1::StartGroup foreign = Request(0);
  foreign.add_prompt_ids(50);
  EXPECT_THAT(engine.Start(foreign).message(), testing::HasSubstr("tokenizer"));
  ASSERT_TRUE(engine.Start(Request(0)).ok());
  EXPECT_THAT(engine.Step().failures.at(0).message(), testing::HasSubstr("not finite"));
}

}  // namespace
}  // namespace hone
