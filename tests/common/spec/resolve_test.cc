#include "common/spec/resolve.h"

#include <cmath>

#include "common/spec/load.h"
#include "common/spec/print.h"
#include "gmock/gmock.h"

namespace hone {
namespace {

using ::testing::HasSubstr;

v1::RunSpec Example() {
  return ParseSpec(R"(
model: {name: org/model, lora: {}}
data: {path: train.jsonl, prompt_template: '{q}'}
rewards: [{type: math}, {type: math}, {type: exact, name: math_2}]
eval: {data: {path: test.jsonl}}
)",
                   "example.yaml")
      .value();
}

TEST(Resolve, ChangesNothingTheSecondTimeOrAfterPrinting) {
  v1::RunSpec spec = Example();
  ASSERT_EQ(Resolve(spec), absl::OkStatus());
  EXPECT_EQ(spec.rewards(1).name(), "math_3");
  for (v1::RunSpec again : {spec, ParseSpec(SpecToYaml(spec), "/elsewhere/spec.yaml").value()}) {
    ASSERT_EQ(Resolve(again), absl::OkStatus());
    EXPECT_EQ(again.SerializeAsString(), spec.SerializeAsString());
  }
}

TEST(Resolve, RefusesValuesThatOnlyTheWireCanCarry) {
  v1::RunSpec spec = Example();
  spec.mutable_rewards(0)->set_weight(std::nan(""));
  EXPECT_THAT(Resolve(spec).message(), HasSubstr("rewards[0].weight must be a finite number"));
  spec = Example();
  spec.set_device(static_cast<v1::Device>(99));
  EXPECT_THAT(Resolve(spec).message(), HasSubstr("device must be one of"));
}

}  // namespace
}  // namespace hone
