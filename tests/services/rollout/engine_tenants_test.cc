// Several runs in one engine.
#include <gmock/gmock.h>

#include "common/model/adapted_model.h"
#include "services/rollout/engine.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

constexpr int32_t kPages = 40;

using Groups = std::map<int64_t, v1::GroupFinished>;

ServedWeights Adapted(const std::shared_ptr<const Decoder>& frozen, AdapterLayout layout,
                      std::string_view targets, double size = 5) {
  for (const auto& [module, shape] : Projections(TinyConfig())) {
    if (module.find(targets) != std::string::npos) layout.adapted.insert(module);
  }
  layout.alpha = 4;
  const WeightLoader loader = {TestBackend(), LargeRandomWeights(layout.rank, size)};
  auto [decoder, adapter] =
      LoadAdapted(frozen, LargeRandomWeights(1), layout, loader, StackSide::kAbove).value();
  ServedWeights weights = {decoder, adapter};
  weights.version.set_step(layout.rank);
  return weights;
}

void StartGroups(Engine& engine, TenantId tenant, int64_t salt) {
  for (int64_t id = 0; id < 2; ++id) {
    v1::StartGroup request;
    request.set_group_id(id);
    for (int i = 0; i < 5 + 14 * id + salt; ++i) request.add_prompt_ids((7 * i + salt) % 50);
    for (int i = 0; i < 3; ++i) request.add_seeds(10 * id + i);
    request.set_max_tokens(30);
    request.set_temperature(0.6F + 0.1F * static_cast<float>(salt));
    request.add_stop_token_ids(3);
    ASSERT_TRUE(engine.Start(request, {Owner::kRun, tenant}).ok());
  }
}

struct Sampled {
  std::map<TenantId, Groups> groups;
  std::vector<TenantId> failed;
  int64_t most_in_a_step = 0;

  void Step(Engine& engine, int most_steps = 1000) {
    while (!engine.scheduler().idle() && most_steps-- > 0) {
      const Engine::StepResult step = engine.Step();
      most_in_a_step = std::max(most_in_a_step, step.decoded_tenants);
      for (const auto& [tenant, run] : step.runs) {
        for (const v1::GroupFinished& each : run.finished) groups[tenant][each.group_id()] = each;
      }
      for (const auto& [tenant, why] : step.failures) {
        engine.RemoveTenant(failed.emplace_back(tenant));
      }
    }
  }
};

// To the bit on a CPU. In bf16 the batch's shape changes the rounding, and in time the tokens.
void ExpectAsAlone(const Groups& groups, const ServedWeights& weights, int64_t salt) {
  Engine engine(weights, {{kPages, 64, 512}});
  StartGroups(engine, 0, salt);
  Sampled alone;
  alone.Step(engine);
  ASSERT_EQ(groups.size(), 2);
  for (const auto& [id, group] : groups) {
    for (int i = 0; i < 3; ++i) {
      const v1::Trajectory& expected = alone.groups[0][id].trajectories(i);
      const v1::Trajectory& actual = group.trajectories(i);
      EXPECT_EQ(actual.versions(0).version().step(), weights.version.step());
      if (!TestBackend().device.is_cpu()) continue;
      EXPECT_EQ(actual.SerializeAsString(), expected.SerializeAsString()) << salt << " " << id;
    }
  }
}

TEST(EngineTenantsTest, EachSamplesAsItDoesAloneThoughOthersComeAndGo) {
  const auto frozen = TinyDecoder(1);
  const std::vector<ServedWeights> all = {Adapted(frozen, {.rank = 8}, ""),
                                          Adapted(frozen, {.rank = 3}, "v_proj"),
                                          {frozen},
                                          Adapted(frozen, {.rank = 16, .dora = true}, "mlp"),
                                          Adapted(frozen, {.rank = 4, .saved = {"lm_head"}}, "")};
  ASSERT_NE(all.back().decoder, frozen);
  // With 12 places, sequences have to give theirs up.
  for (const SchedulerLimits& limits :
       {SchedulerLimits{kPages, 64, 512}, {kPages, 64, 40, 2}, {kPages, 12, 512, 2}}) {
    Engine engine(all[0], {limits});
    Sampled sampled;
    StartGroups(engine, 0, 0);
    StartGroups(engine, engine.AddTenant(all[1], kPages), 1);
    for (size_t i = 2; i < all.size(); ++i) {
      sampled.Step(engine, 3);
      StartGroups(engine, engine.AddTenant(all[i], kPages), i);
    }
    const TenantId leaver = engine.AddTenant(all[1], kPages);
    StartGroups(engine, leaver, 7);
    sampled.Step(engine, 4);
    engine.RemoveTenant(leaver);
    sampled.Step(engine);

    EXPECT_GE(sampled.most_in_a_step, 4);
    EXPECT_EQ(engine.scheduler().used_share(), 0);
    for (size_t i = 0; i < all.size(); ++i) ExpectAsAlone(sampled.groups[i], all[i], i);
  }
}

TEST(EngineTenantsTest, ANanStaysInItsTenantsRowsAndPages) {
  const auto frozen = TinyDecoder(1);
  const ServedWeights sound = Adapted(frozen, {.rank = 8}, "");
  const ServedWeights broken = Adapted(frozen, {.rank = 8}, "", NAN);
  for (const int32_t steps_in_flight : {1, 2}) {
    Engine engine(broken, {{kPages, 64, 512, steps_in_flight}});
    Sampled sampled;
    StartGroups(engine, 0, 9);
    StartGroups(engine, engine.AddTenant(sound, kPages), 1);
    StartGroups(engine, engine.AddTenant(sound, kPages), 2);
    sampled.Step(engine, 8);
    engine.Serve(broken, 2);
    sampled.Step(engine, 4);
    // It is handed the pages that were freed last.
    StartGroups(engine, engine.AddTenant(sound, kPages), 3);
    sampled.Step(engine);

    EXPECT_THAT(sampled.failed, testing::ElementsAre(0, 2));
    ExpectAsAlone(sampled.groups[1], sound, 1);
    ExpectAsAlone(sampled.groups[3], sound, 3);
  }
}

}  // namespace
}  // namespace hone
