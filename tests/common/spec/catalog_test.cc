#include "common/spec/catalog.h"

#include <gmock/gmock.h>

namespace hone {
namespace {

using testing::HasSubstr;

TEST(CatalogTest, AnAlgorithmThatAnEntryLacksIsRefused) {
  const CatalogEntry entry = {.id = "org/model", .algorithms = {"sft"}};
  v1::RunSpec spec;
  EXPECT_THAT(CheckAlgorithmIsListed(spec, &entry).message(), HasSubstr("which takes sft"));
  spec.set_algorithm(v1::ALGORITHM_SFT);
  EXPECT_TRUE(CheckAlgorithmIsListed(spec, &entry).ok());
}

TEST(CatalogTest, AModelThatAlwaysThinksCannotBeToldNotTo) {
  v1::RunSpec spec;
  spec.mutable_model()->set_thinking(v1::THINKING_FALSE);
  EXPECT_THAT(CheckThinking(spec, "always").message(), HasSubstr("always thinks"));
  for (const char* other : {"none", "hybrid", "unknown"})
    EXPECT_TRUE(CheckThinking(spec, other).ok());
}

}  // namespace
}  // namespace hone
