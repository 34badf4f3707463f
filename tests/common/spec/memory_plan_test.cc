#include "common/spec/memory_plan.h"

#include <gtest/gtest.h>

#include <random>

#include "common/spec/run_sizes.h"
#include "common/spec/trained_layout.h"

namespace hone {
namespace {

constexpr int64_t kGib = int64_t{1} << 30;
const ModelConfig kQwen3Small = {.layers = 28,
                                 .hidden = 1024,
                                 .heads = 16,
                                 .kv_heads = 8,
                                 .head_dim = 128,
                                 .mlp = 3072,
                                 .vocab = 151936,
                                 .tied_embeddings = true};

MemoryPlan Plan(const ModelConfig& model, const v1::RunSpec& spec, const DeviceMemory& device) {
  return PlanMemory(model, PlanAdapter(spec, model).value(), spec, device);
}

v1::RunSpec MathSpec() {
  v1::RunSpec spec;
  spec.mutable_model()->set_seq_len(768);
  spec.mutable_model()->mutable_lora();
  spec.mutable_rollout()->set_prompts_per_step(32);
  spec.mutable_rollout()->set_max_staleness(0);
  return spec;
}

TEST(MemoryPlanTest, ALargeCardHoldsAWholeStepAndTakesNoMore) {
  const MemoryPlan plan = Plan(kQwen3Small, MathSpec(), {140 * kGib, 2, true});
  EXPECT_GE(plan.kv_pages * 16, 32 * (256 + 8 * 512));
  EXPECT_LT(plan.kv_pages * 16, 1.25 * 32 * (256 + 8 * 512));
  EXPECT_EQ(plan.micro_batch_tokens, 32768);
}

TEST(MemoryPlanTest, FrozenCopiesAreCounted) {
  constexpr double kModelBytes = 2 * 596e6;
  const DeviceMemory card = {140 * kGib, 2, true};
  v1::RunSpec spec = MathSpec();
  const auto cost_of_reference = [&] {
    v1::RunSpec with = spec;
    with.mutable_loss()->set_reference_kl(0.1);
    return Plan(kQwen3Small, with, card).peak.total() - Plan(kQwen3Small, spec, card).peak.total();
  };
  const auto lora = PlanAdapter(spec, kQwen3Small).value();
  EXPECT_NEAR(PlanMemory(kQwen3Small, lora, spec, card, kQwen3Small).peak.total() -
                  Plan(kQwen3Small, spec, card).peak.total(),
              kModelBytes, 1e6);
  EXPECT_EQ(cost_of_reference(), 0);
  spec.mutable_model()->mutable_lora()->set_init(v1::LORA_INIT_RANDOM);
  spec.mutable_model()->mutable_lora()->add_target_modules("all-linear");
  EXPECT_NEAR(cost_of_reference(), 2 * 10.1e6, 1e5);
  spec.mutable_model()->clear_lora();
  EXPECT_NEAR(cost_of_reference(), kModelBytes, 1e6);
}

TEST(MemoryPlanTest, AnFp8CacheHoldsNearlyTwiceTheTokens) {
  v1::RunSpec spec = MathSpec();
  const int32_t pages = Plan(kQwen3Small, spec, {12 * kGib, 2, true}).kv_pages;
  spec.mutable_rollout()->set_kv_cache_dtype(v1::KV_CACHE_DTYPE_FP8);
  EXPECT_GT(Plan(kQwen3Small, spec, {12 * kGib, 2, true}).kv_pages, 1.9 * pages);
}

TEST(MemoryPlanTest, ItFitsWhateverIsFreeUnlessOneSequenceIsTooMuch) {
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  int fitted = 0;
  for (int trial = 0; trial < 500; ++trial) {
    v1::RunSpec spec = MathSpec();
    if (up_to(2) == 1) spec.mutable_model()->clear_lora();
    if (up_to(4) == 1) spec.set_max_micro_batch_tokens(up_to(9000));
    if (up_to(3) == 1) {
      spec.set_placement(v1::PLACEMENT_SPLIT);
      spec.mutable_rollout()->set_replicas(up_to(3));
    }
    spec.mutable_model()->set_seq_len(512 + up_to(8000));
    spec.mutable_rollout()->set_max_staleness(up_to(3) - 1);
    const DeviceMemory device = {up_to(80) * kGib, 2, true};
    const MemoryPlan plan = Plan(kQwen3Small, spec, device);
    const int32_t one_sequence = (spec.model().seq_len() + 15) / 16 + 1;
    ASSERT_GE(plan.kv_pages, one_sequence);
    ASSERT_GE(std::min<int64_t>(plan.micro_batch_tokens, plan.running_sequences), 1);
    ASSERT_TRUE(plan.peak.total() < device.free_bytes || plan.kv_pages == one_sequence) << trial;
    fitted += plan.peak.total() < device.free_bytes;
  }
  EXPECT_GT(fitted, 300);
}

TEST(MemoryPlanTest, TenantsFitTogetherWhicheverOfThemSample) {
  const v1::RunSpec rl = MathSpec();
  v1::RunSpec sft = rl;
  sft.set_algorithm(v1::ALGORITHM_SFT);
  const auto lora = PlanAdapter(rl, kQwen3Small).value();
  const std::optional<ModelConfig> no_teacher;
  const RunSizes sizes(kQwen3Small, lora, no_teacher, rl, 2, true);
  for (const int64_t gib : {12, 24, 80}) {
    const DeviceMemory card = {gib * kGib, 2, true};
    const int64_t pages = PlanMemory(kQwen3Small, lora, rl, card, {}, 4).kv_pages;
    EXPECT_GT(5 * pages, Plan(kQwen3Small, rl, card).kv_pages);
    for (const v1::RunSpec& spec : {rl, sft}) {
      const MemoryPlan plan = PlanMemory(kQwen3Small, lora, spec, card, {}, 4);
      const int64_t samplers = plan.kv_pages > 0 ? 4 : 3;
      EXPECT_LT(sizes.SharedWeights() + 4 * sizes.OwnWeights() + samplers * pages * sizes.Page() +
                    plan.micro_batch_tokens * sizes.TrainedToken(),
                0.9 * card.free_bytes);
    }
  }
}

TEST(MemoryPlanTest, RecomputesTheFewestLayersThatFit) {
  v1::RunSpec spec;
  spec.set_algorithm(v1::ALGORITHM_SFT);
  spec.mutable_model()->set_seq_len(16384);
  EXPECT_EQ(Plan(kQwen3Small, spec, {80 * kGib, 2, true}).activations.RecomputedLayers(16384), 0);
  const ActivationBudget tight = Plan(kQwen3Small, spec, {24 * kGib, 2, true}).activations;
  const int64_t layers = tight.RecomputedLayers(16384);
  EXPECT_LE(16384 * (tight.token_bytes - layers * tight.saving), tight.bytes);
  EXPECT_GT(16384 * (tight.token_bytes - (layers - 1) * tight.saving), tight.bytes);
  EXPECT_EQ(tight.RecomputedLayers(1024), 0);

  spec.mutable_model()->mutable_ac()->mutable_offload();
  EXPECT_EQ(
      Plan(kQwen3Small, spec, {24 * kGib, 2, true, 256 * kGib}).activations.RecomputedLayers(16384),
      0);
  EXPECT_GT(
      Plan(kQwen3Small, spec, {24 * kGib, 2, true, 16 * kGib}).activations.RecomputedLayers(16384),
      20);
}

TEST(MemoryPlanTest, RanksShareOutTheWeightsAndTheRowsOfALongSequence) {
  constexpr double kStateBytes = 18 * 596e6;
  const DeviceMemory card = {140 * kGib, 2, true};
  v1::RunSpec spec;
  spec.set_algorithm(v1::ALGORITHM_SFT);
  spec.set_max_micro_batch_tokens(1024);
  spec.mutable_model()->set_seq_len(1024);
  v1::ParallelSpec& layout = *spec.mutable_parallel();
  const auto peak = [&] { return Plan(kQwen3Small, spec, card).peak.total(); };
  const int64_t alone = peak();
  layout.set_trainers(8);
  const int64_t sharded = peak();
  EXPECT_LT(sharded, alone - 0.7 * kStateBytes);
  layout.set_fsdp_cpu_offload(true);
  EXPECT_NEAR(peak(), sharded - kStateBytes / 8, 1e7);
  layout.clear_fsdp_cpu_offload();
  layout.set_reshard_after_forward(false);
  EXPECT_GT(peak(), sharded + 2 * 400e6);
  layout.set_dp_replicate(8);
  EXPECT_EQ(peak(), alone);

  spec.clear_max_micro_batch_tokens();
  spec.mutable_model()->set_seq_len(8 * 32768);
  EXPECT_GT(Plan(kQwen3Small, spec, card).activations.RecomputedLayers(8 * 32768), 0);
  layout.set_cp(8);
  const MemoryPlan shared = Plan(kQwen3Small, spec, card);
  EXPECT_EQ(shared.micro_batch_tokens, 8 * 32768);
  EXPECT_EQ(shared.activations.RecomputedLayers(32768), 0);
  EXPECT_LT(shared.peak.total(), card.free_bytes);
}

TEST(MemoryPlanTest, AWorkerOnADeviceOfItsOwnLeavesNoRoomForOthers) {
  v1::RunSpec spec = MathSpec();
  spec.set_placement(v1::PLACEMENT_SPLIT);
  const auto with = [&](int trainers, int servers) {
    return Plan(kQwen3Small, spec, {12 * kGib, 2, true, 0, DeviceSharers{trainers, servers}});
  };
  EXPECT_GT(with(0, 1).kv_pages, with(1, 1).kv_pages);
  EXPECT_GT(with(1, 0).micro_batch_tokens, with(1, 1).micro_batch_tokens);
  spec.mutable_parallel()->set_trainers(2);
  EXPECT_LT(2 * with(2, 0).micro_batch_tokens, with(1, 0).micro_batch_tokens);
  EXPECT_LT(with(2, 0).peak.total(), 12 * kGib);
}

TEST(MemoryPlanTest, NineBillionWeightsInNf4TrainAtLength8192Within16Gib) {
  const ModelConfig model = {.layers = 40,
                             .hidden = 4096,
                             .heads = 32,
                             .kv_heads = 8,
                             .head_dim = 128,
                             .mlp = 12288,
                             .vocab = 151936};
  v1::RunSpec spec;
  spec.set_algorithm(v1::ALGORITHM_SFT);
  spec.mutable_model()->set_seq_len(8192);
  spec.mutable_model()->mutable_lora();
  EXPECT_GT(Plan(model, spec, {16 * kGib, 2, true}).peak.total(), 16 * kGib);
  spec.mutable_model()->set_quantization(v1::QUANTIZATION_NF4);
  EXPECT_LT(Plan(model, spec, {16 * kGib, 2, true}).peak.total(), 16 * kGib);
}

}  // namespace
}  // namespace hone
