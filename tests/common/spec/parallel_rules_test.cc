#include "absl/strings/str_split.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "common/spec/rank_layout.h"
#include "common/spec/resolve.h"
#include "common/spec/spec_changes.h"
#include "gmock/gmock.h"

namespace hone {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

absl::StatusOr<v1::RunSpec> With(const std::string& overrides) {
  v1::RunSpec spec =
      ParseSpec("{model: {name: org/m}, data: {path: a.jsonl}, rewards: [{type: math}]}", "a.yaml")
          .value();
  const std::vector<std::string> each = absl::StrSplit(overrides, ' ', absl::SkipEmpty());
  absl::Status status = ApplyOverrides(each, spec);
  if (status.ok()) status = Resolve(spec);
  if (!status.ok()) return status;
  return spec;
}

TEST(ParallelRules, RefuseWhatWouldBeIgnoredOrCannotWork) {
  const std::pair<const char*, const char*> cases[] = {
      {"parallel.trainers=0", "parallel.trainers must be from 1 to 64"},
      {"parallel.cp=0 parallel.trainers=2", "parallel.cp must be from 1"},
      {"parallel.dp_replicate=0", "parallel.dp_replicate must be from 1"},
      {"parallel.trainers=4 parallel.cp=3", "parallel.cp (3) must divide parallel.trainers (4)"},
      {"parallel.trainers=2 parallel.dp_replicate=4", "dp_replicate (4) must divide"},
      {"parallel.cp_style=ulysses", "parallel.cp_style does nothing with parallel.cp 1"},
      {"parallel.timeout_seconds=0", "parallel.timeout_seconds must be above 0"},
      {"parallel.trainers=2 placement=colocated",
       "parallel.trainers above 1 does not work with placement colocated"},
      {"parallel.fsdp_cpu_offload=true optim.cpu_offload=true",
       "parallel.fsdp_cpu_offload does not work with optim.cpu_offload"},
      {"parallel.compression.ratio=0.5", "ratio does nothing with parallel.compression.type none"},
      {"parallel.compression.type=fp16 parallel.compression.ratio=0.5",
       "with parallel.compression.type fp16"},
      {"parallel.compression.type=top_k parallel.compression.ratio=0", "ratio must be above 0"},
      {"parallel.compression.type=top_k parallel.dp_replicate=1", "parallel.dp_replicate 1"},
      {"parallel.compression.type=fp16 parallel.trainers=2 parallel.cp=2", "dp_replicate is 1"},
      {"parallel.compression.type=fp16 parallel.trainers=2 model.reduce_dtype=bfloat16",
       "model.reduce_dtype does nothing"},
      {"weight_broadcast.port=7000", "weight_broadcast.port does nothing"},
      {"weight_broadcast.type=nccl weight_broadcast.port=65536", "port must be from 0 to 65535"},
      {"weight_broadcast.type=nccl weight_broadcast.host=a:1", "with no port"},
      {"weight_broadcast.type=nccl weight_broadcast.save_sharded=false", "does nothing"},
      {"weight_broadcast.quantize_in_weight_transfer=true placement=colocated", "colocated"},
      {"weight_broadcast.quantize_in_weight_transfer=true model.lora.rank=4", "model.lora"}};
  for (const auto& [overrides, words] : cases) {
    EXPECT_THAT(With(overrides).status().message(), HasSubstr(words)) << overrides;
  }
}

TEST(ParallelRules, DefaultsFollowTheRanksAndSurviveSaving) {
  EXPECT_EQ(With("").value().placement(), v1::PLACEMENT_COLOCATED);
  EXPECT_EQ(With("parallel.trainers=2").value().placement(), v1::PLACEMENT_SPLIT);
  EXPECT_EQ(With("parallel.trainers=8").value().parallel().dp_replicate(), 1);
  const std::string compressed = "parallel.compression.type=random parallel.cp=2";
  EXPECT_EQ(With(compressed + " parallel.trainers=8").value().parallel().dp_replicate(), 4);

  v1::RunSpec saved = ParseSpec(SpecToYaml(With(compressed).value()), "spec.yaml").value();
  ASSERT_EQ(Resolve(saved), absl::OkStatus());
  EXPECT_EQ(Replicas(saved.parallel(), 6), 3);
  EXPECT_EQ(CheckLayout(saved.parallel(), 6), absl::OkStatus());
  EXPECT_THAT(CheckLayout(saved.parallel(), 2).message(), HasSubstr("dp_replicate is 1"));
}

TEST(ParallelRules, AResumeMayChangeTheLayout) {
  const auto now = With(
      "parallel.trainers=4 parallel.cp=2 parallel.compression.type=fp16 "
      "model.reduce_dtype=bfloat16 weight_broadcast.type=nccl");
  EXPECT_THAT(ChangesThatMatter(With("").value(), now.value(), /*steps_done=*/3), IsEmpty());
}

}  // namespace
}  // namespace hone
