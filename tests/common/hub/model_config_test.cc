#include "common/hub/model_config.h"

#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/hub/stop_tokens.h"
#include "gmock/gmock.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

using ::testing::ElementsAre;

class ModelConfigTest : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& text) {
    ASSERT_TRUE(WriteFileAtomically(folder_.path() / name, text).ok());
  }

  ModelConfig Read(std::string_view model_type, std::string_view more) {
    Write("config.json", absl::StrCat(R"({"model_type": ")", model_type, R"(", "hidden_size": 16,
        "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 8,
        "vocab_size": 100, )",
                                      more, "}"));
    return ReadModelConfig(folder_.path()).value();
  }

  ScratchFolder folder_;
};

TEST_F(ModelConfigTest, BothVersionsSpellTheSameRope) {
  for (const char* rope : {
           R"("rope_theta": 4096, "rope_scaling": {"type": "linear", "factor": 4})",
           R"("rope_theta": 4096, "rope_scaling": {"rope_type": "linear", "factor": 4.0})",
           R"("rope_scaling": null,
              "rope_parameters": {"rope_type": "linear", "rope_theta": 4096.0, "factor": 4})",
       }) {
    EXPECT_THAT(Read("llama", rope).rope.inverse_frequencies, ElementsAre(1.0F / 4, 1.0F / 256));
  }
}

TEST_F(ModelConfigTest, FamiliesFillWhatTheFileLeavesOut) {
  const std::string unused_window =
      R"("rope_theta": 1e6, "sliding_window": 8, "use_sliding_window": false)";
  const ModelConfig qwen2 = Read("qwen2", unused_window);
  EXPECT_TRUE(qwen2.qkv_bias && !qwen2.output_bias && !qwen2.qk_norm);
  EXPECT_EQ(qwen2.head_dim, 4);
  const ModelConfig qwen3 = Read("qwen3", unused_window);
  EXPECT_TRUE(!qwen3.qkv_bias && qwen3.qk_norm);
  EXPECT_EQ(qwen3.head_dim, 128);
}

TEST_F(ModelConfigTest, EveryDeclaredEndStops) {
  Write("config.json", R"({"eos_token_id": 7})");
  EXPECT_THAT(ReadStopTokens(folder_.path(), std::nullopt, 100).value(), ElementsAre(7));
  Write("generation_config.json", R"({"eos_token_id": [9, 7, 100]})");
  EXPECT_THAT(ReadStopTokens(folder_.path(), 3, 100).value(), ElementsAre(3, 7, 9));
  Write("config.json", R"({"eos_token_id": null})");
  EXPECT_THAT(ReadStopTokens(folder_.path(), 9, 100).value(), ElementsAre(7, 9));
}

}  // namespace
}  // namespace hone
